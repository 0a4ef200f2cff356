#!/bin/bash
# Make stand-ins for the images of Kubernetes's e2e suite, and push them to a registry under the paths that the suite pulls.
# Usage: images.sh SUITE REGISTRY     (inside local/podman.sh; SUITE is the folder of fetch.sh)
set -euo pipefail
: "${LAB:?run me inside private-run.sh}"
suite=$1 registry=$2
wanted=$("$suite/programs/e2e.test" --list-images)
context=$LAB/context
mkdir "$context"
cp "$suite"/programs/{agnhost,nonewprivs} "$context"
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout "$context/localhost.key" -out "$context/localhost.crt" 2>/dev/null
chmod a+r "$context/localhost.key"

# image NAME: builds the Containerfile on standard input, and pushes it under each tag that the suite has for NAME.
image() {
	local name
	podman build -q --pull-never --layers --network host -t "localhost/$1" -f - "$context" >/dev/null
	grep "^registry.k8s.io/\(e2e-test-images/\)\?$1:" <<<"$wanted" | while read -r name; do
		podman push -q --tls-verify=false "localhost/$1" "$registry/${name#*/}"
	done
}

tar -C "$suite/root" -c . | podman import -q -c 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin' - localhost/debian >/dev/null
# The real images are based on Alpine or BusyBox, so the specs expect BusyBox's commands.
# The shell is bash, since that of Debian's BusyBox drops the variables with a dash in their names, which some specs set.
image busybox <<'END'
FROM localhost/debian
RUN busybox --install -s /usr/local/bin && rm /usr/local/bin/sh /usr/local/bin/nc /usr/local/bin/ip && \
	ln -sf bash /bin/sh && ln -s busybox /bin/sysctl
CMD ["sh"]
END
image agnhost <<'END'
FROM localhost/busybox
COPY agnhost localhost.crt localhost.key /
RUN ln -s agnhost /agnhost-2 && mkdir /uploads && \
	echo user-defined-in-image:x:1000:1000::/:/bin/sh >>/etc/passwd && \
	printf 'user-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\n' >>/etc/group
ENTRYPOINT ["/agnhost"]
CMD ["pause"]
END
image nonewprivs <<'END'
FROM localhost/busybox
COPY nonewprivs /usr/local/bin/nnp
RUN chmod +s /usr/local/bin/nnp
CMD ["nnp"]
END
image nonroot <<'END'
FROM localhost/busybox
USER 1234
END
image pause <<'END'
FROM localhost/busybox
COPY agnhost /
USER 65535:65535
ENTRYPOINT ["/agnhost", "pause"]
END
for name in nginx httpd; do
	image $name <<'END'
FROM localhost/busybox
RUN mkdir /www && echo 'It works!' >/www/index.html
CMD ["sh", "-c", "trap exit TERM; httpd -f -h /www & wait"]
END
done
