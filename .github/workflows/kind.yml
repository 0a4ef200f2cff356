# A cluster whose kubelets use tasklet. See docs/guides/kubernetes.md.
name: kind
on: [push, pull_request, workflow_dispatch]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: sudo apt-get update && sudo apt-get install -y busybox-static
      - run: make e2e-kind ENGINE=docker
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: kind-logs
          path: .cache/kind/logs
          include-hidden-files: true
