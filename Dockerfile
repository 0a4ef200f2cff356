# Two targets: daemon, the default, and kind-node. See docs/guides/install.md.
ARG GO_IMAGE=docker.io/library/golang:1.26
ARG BASE_IMAGE=docker.io/library/debian:trixie-slim
ARG NODE_IMAGE=docker.io/kindest/node:v1.37.0

FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
RUN make install DESTDIR=/out VERSION="$VERSION" LINK_FLAGS='-s -w'

FROM ${NODE_IMAGE} AS kind-node
COPY --from=build /out/ /
COPY hack/kind/node/ /
RUN systemctl disable containerd.service && systemctl enable tasklet.service

FROM ${BASE_IMAGE} AS daemon
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates containernetworking-plugins iptables runc tini \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /out/usr/local/bin/ /usr/local/bin/
COPY hack/image/supervise.sh /usr/local/bin/tasklet-supervise
# overlayfs cannot keep containers' files on another overlay.
VOLUME /var/lib/tasklet
ENTRYPOINT ["tini", "--", "tasklet-supervise"]
