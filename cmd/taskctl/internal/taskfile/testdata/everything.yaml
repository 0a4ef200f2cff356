version: 1
id: web
name: The café's site
command: [httpd, -p, 080, "", 1.10, no]
user: www:www
env:
  MODE: 0755
  EMPTY: ""
  HOME: {from_env: TASKFILE_TEST}
secrets:
  TOKEN: {from_file: token}
labels: {app: web}
role: front
require: {rack: a}
cpus: 0.5
mem: 64Mi
disk: 1Gi
resources:
  ports: [31000-31001, 31005]
  lanes: {x, y}
limits: {cpus: 2, mem: .inf, disk: 2Gi, processes: 100}
grace: 30
max_completion_time: 1h30m
restart: on-failure:3
uris:
  - https://example.com/site.tgz
  - value: tool
    executable: yes
    extract: false
    cache: true
    output_file: bin/tool
    sha256: E3B0C44298FC1C149AFBF4C8996FB92427AE41E4649B934CA495991B7852B855
health_check:
  http: {port: 80, path: /up, https: true, ipv6: true}
  delay: 1s
  interval: 2s
  timeout: 0
  grace_period: 4s
  consecutive_failures: 0
check:
  command: [ready]
  program: /bin/true
  env: {A: b}
  secrets: {C: d}
output: {max_size: 1Mi, files: 2}
stdin: true
terminal: true
image: busybox:1.37
pull: never
registry_login: {username: me, password: {from_env: TASKFILE_TEST}, identity_token: a, registry_token: b}
workdir: /srv
volumes:
  - ./data:/data:ro
  - db:/var/db:ro
  - notes
  - {name: theirs, owner: "mesos:alice", path: in/here}
  - {host_path: /tmp, container_path: /scratch, create: true}
  - {sandbox_path: site, container_path: /site}
runtime_handler: runc
network: cni
publish: [8080:80, 53:53/udp, 127.0.0.1:8081:80, "[fd00::1]:8081:81"]
hostname: www
unprivileged: true
ulimits:
  nofile: {soft: 1024, hard: 4096}
  memlock: -1
  core: 0:unlimited
cap_add: NET_ADMIN, cap_kill
cap_drop: [ALL]
stop_signal: SIGQUIT
oom_policy: continue
read_only: true
tmpfs: [/run, "/tmp:rw,exec,size=8m,mode=0700,uid=33,gid=34"]
shm_size: 256m
devices: [/dev/fuse, /dev/sdb:/dev/disk:r, /dev/sdc:rw]
init: true
ambient_capabilities: true
ignore_framework_user: true
