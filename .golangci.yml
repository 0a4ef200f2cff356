version: "2"
linters:
  enable: [copyloopvar, depguard, errorlint, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    depguard: # the layers of docs/internals/architecture.md
      rules:
        api:
          files: ["${base-path}/api/**", "!$test"]
          deny: [{pkg: tasklet/runtime}, {pkg: tasklet/platform_}, {pkg: tasklet/server}, {pkg: tasklet/cmd}]
        runtime:
          files: ["${base-path}/runtime/**", "!$test"]
          deny: [{pkg: tasklet/api}, {pkg: tasklet/platform_}, {pkg: tasklet/server}, {pkg: tasklet/cmd}]
        platforms:
          files: ["${base-path}/platform_*/**", "!$test"]
          deny: [{pkg: tasklet/api}, {pkg: tasklet/server}, {pkg: tasklet/cmd}]
        backend:
          files: ["${base-path}/platform_*/backend/**", "${base-path}/cmd/taskletd/**", "!$test"]
          deny:
            - {pkg: tasklet/platform_linux/keeper, desc: it runs in another process}
            - {pkg: tasklet/platform_windows/keeper, desc: it runs in another process}
            - {pkg: tasklet/platform_linux/helpers, desc: it runs in another process}
            - {pkg: tasklet/platform_windows/helpers, desc: it runs in another process}
            - {pkg: tasklet/runtime/keeper$, desc: it runs in another process}
        keeper:
          files: ["${base-path}/platform_*/keeper/**", "!$test"]
          deny:
            - {pkg: tasklet/platform_linux/backend, desc: it runs in another process}
            - {pkg: tasklet/platform_windows/backend, desc: it runs in another process}
            - {pkg: tasklet/platform_linux/helpers, desc: it runs in another process}
            - {pkg: tasklet/platform_windows/helpers, desc: it runs in another process}
        helpers:
          files: ["${base-path}/platform_*/helpers/**", "!$test"]
          deny:
            - {pkg: tasklet/platform_linux/backend, desc: it runs in another process}
            - {pkg: tasklet/platform_windows/backend, desc: it runs in another process}
            - {pkg: tasklet/platform_linux/keeper, desc: it runs in another process}
            - {pkg: tasklet/platform_windows/keeper, desc: it runs in another process}
            - {pkg: tasklet/runtime/keeper, desc: it runs in another process}
        shared:
          files: ["${base-path}/platform_*/kernel/**", "${base-path}/platform_*/protocol/**", "!$test"]
          deny:
            - {pkg: tasklet/platform_linux/backend, desc: it belongs to one process}
            - {pkg: tasklet/platform_windows/backend, desc: it belongs to one process}
            - {pkg: tasklet/platform_linux/keeper, desc: it belongs to one process}
            - {pkg: tasklet/platform_windows/keeper, desc: it belongs to one process}
            - {pkg: tasklet/platform_linux/helpers, desc: it belongs to one process}
            - {pkg: tasklet/platform_windows/helpers, desc: it belongs to one process}
            - {pkg: tasklet/runtime/keeper, desc: it belongs to one process}
        kernel:
          files: ["${base-path}/platform_*/kernel/**", "!$test"]
          deny:
            - {pkg: tasklet/platform_linux/protocol, desc: it is a layer above}
            - {pkg: tasklet/platform_windows/protocol, desc: it is a layer above}
        server:
          files: ["${base-path}/server/**", "!$test"]
          deny: [{pkg: tasklet/platform_}, {pkg: tasklet/cmd}]
    misspell:
      ignore-rules: [cancelled, signalled, signalling, spelt]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [tasklet]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
