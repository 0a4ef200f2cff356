version: "2"
linters:
  enable: [copyloopvar, depguard, errorlint, gocritic, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars]
  settings:
    depguard: # the layers of docs/architecture.md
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
