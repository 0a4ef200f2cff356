x-common: &common {mem: 16, env: [A=b=c]}
network: cni
publish: 8080:80
hostname: pair
volumes:
  - plain
  - {name: data, container_path: /data}
tasks:
  - <<: *common
    image: nginx
    privileged: true
    args: [-g, daemon off;]
    health_check: {tcp: {port: 80, ipv6: true}}
  - <<: *common
    id: side
    workdir: plain
    mem: 32
    command: sleep 1
    check: {tcp: 80}
