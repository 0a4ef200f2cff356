// Command mesosgo is a scheduler and its custom executor. All that they say on the wire is
// mesos-go's doing, and none of it ours. hack/testbed/mesos-go.sh builds it on Debian's copy.
//
//	mesosgo scheduler|executor MEDIA-TYPE [MASTER]
package main

import (
	"log"
	"os"

	"github.com/mesos/mesos-go/api/v1/lib/encoding"
	"github.com/mesos/mesos-go/api/v1/lib/encoding/codecs"
	"github.com/mesos/mesos-go/api/v1/lib/httpcli"
)

// Each task reports so many steps before it finishes.
const tasks, steps = 3, 12

func main() {
	if os.Args[1] == "executor" {
		runExecutor()
	} else {
		runScheduler(os.Args[3])
	}
}

func newClient(url string) *httpcli.Client {
	return httpcli.New(httpcli.Endpoint(url), httpcli.Codec(codecs.ByMediaType[encoding.MediaType(os.Args[2])]))
}

func must(err error) {
	if err != nil {
		log.Fatal("fatal: ", err)
	}
}
