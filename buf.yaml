version: v2
modules:
  - path: api
lint:
  use: [STANDARD]
  ignore_only:
    # States, sources and reasons keep Mesos's names.
    ENUM_VALUE_PREFIX: [api/tasklet/v1/status.proto]
breaking:
  use: [FILE]
