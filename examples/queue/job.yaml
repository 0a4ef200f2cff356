# One job of a batch. With `queue` it waits for its turn if the node has no CPU free.
command: factor "$NUMBER"
cpus: 1
mem: 32Mi
queue: true
restart: on-failure:2
max_completion_time: 1m
labels: {batch: factor}
