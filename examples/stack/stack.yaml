# A guest book: nginx in front of an application, with PostgreSQL on a named volume. It runs the
# node's own programs, as Debian's packages nginx, postgresql and perl-base install them.
#   DB_PASSWORD=anything taskctl apply -f examples/stack/stack.yaml
#   curl -d hello localhost:31080; curl localhost:31080
# Change GREETING and apply again. Then make DB_PORT a word, and see that rolled back.
id: db
command: |
  set -e
  for dir in /usr/lib/postgresql/*/bin; do PATH=$PATH:$dir; done
  if [ ! -d pgdata/db ]; then # The folder gets its name only when it is whole.
    rm -rf pgdata/new
    echo "$PGPASSWORD" | initdb --locale=C --encoding=UTF8 --username=book --auth=scram-sha-256 --pwfile=/dev/stdin pgdata/new
    echo 'CREATE TABLE entries (id serial, entry text)' | postgres --single -D pgdata/new postgres
    mv pgdata/new pgdata/db
  fi
  exec postgres -D pgdata/db -h 127.0.0.1 -k '' -c shared_buffers=32MB
env:
  PGPORT: 31432
secrets:
  PGPASSWORD: {from_env: DB_PASSWORD}
volumes: [pgdata]
resources: {ports: [31432]}
mem: 256Mi
restart: always
grace: 1m
health_check:
  command: pg_isready -q -h 127.0.0.1 -U book -d postgres
  delay: 0
  interval: 1s
  grace_period: 5m
---
id: app
command: [perl, app.pl]
uris: [app.pl]
env:
  GREETING: Welcome
  DB_PORT: 31432
secrets:
  PGPASSWORD: {from_env: DB_PASSWORD}
resources: {ports: [31081]}
mem: 128Mi
restart: always
health_check:
  http: 31081/
  delay: 0
  interval: 1s
  grace_period: 1m
---
id: web
command: PATH=$PATH:/usr/sbin exec nginx -e stderr -p . -c nginx.conf
uris: [nginx.conf]
env:
  TZ: UTC
resources: {ports: [31080]}
mem: 64Mi
restart: always
health_check:
  tcp: 31080
  delay: 0
  interval: 1s
  grace_period: 1m
