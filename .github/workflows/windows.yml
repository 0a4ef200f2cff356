# What Wine cannot test: limits, access lists, HCS and critest. See docs/reference/windows.md.
name: windows
on: [push, pull_request, workflow_dispatch]
permissions:
  contents: read
jobs:
  test:
    runs-on: windows-2022
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: powershell -File hack\windows\test.ps1
