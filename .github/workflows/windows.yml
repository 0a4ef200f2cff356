# What Wine cannot test: limits, access lists and HCS. See docs/windows.md.
name: windows
on: [push, pull_request, workflow_dispatch]
permissions:
  contents: read
jobs:
  test:
    runs-on: windows-2022
    timeout-minutes: 45
    env:
      TASKLET_TEST_BIN: ${{ github.workspace }}\bin
      TASKLET_TEST_IMAGE: mcr.microsoft.com/windows/nanoserver:ltsc2022
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: go build -o bin/ ./cmd/...
      - run: go test -count=1 -v -timeout 30m ./platform_windows/... ./e2e/windows ./runtime/fetcher
