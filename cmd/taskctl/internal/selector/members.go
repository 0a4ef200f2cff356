package selector

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tasklet/api/client"
	pb "tasklet/api/tasklet/v1"
)

// PodName is NAMESPACE/NAME, from the labels that the kubelet gives a container. It is empty without those.
func PodName(labels map[string]string) string {
	return strings.Trim(labels["io.kubernetes.pod.namespace"]+"/"+labels["io.kubernetes.pod.name"], "/")
}

// namesPod reports whether text is the name of a container's pod, with or without its namespace.
func namesPod(text string, labels map[string]string) bool {
	return PodName(labels) == text || strings.HasSuffix(PodName(labels), "/"+text)
}

// Members finds the tasks of a group or a pod, oldest first, or none. It takes the start of
// an ID, or a pod's name with or without its namespace. Of several that match, one with a live task wins.
func Members(ctx context.Context, c *client.Client, text string) ([]*pb.Task, error) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	tasks, err := c.Tasks(ctx, "", true)
	if err != nil || text == "" {
		return nil, err
	}
	matches := map[string][]*pb.Task{}
	live := map[string]bool{}
	for _, task := range tasks {
		id := cmp.Or(task.GetGroup(), task.GetPod())
		named := task.GetPod() != "" && namesPod(text, task.GetSpec().GetLabels())
		if named || strings.HasPrefix(id, text) {
			matches[id] = append(matches[id], task)
			if task.GetFinishTime() == nil {
				live[id] = true
			}
		}
	}
	ids := slices.Sorted(maps.Keys(matches))
	if len(live) > 0 {
		ids = slices.Sorted(maps.Keys(live))
	}
	if len(ids) == 0 {
		return nil, nil
	} else if len(ids) > 1 {
		return nil, fmt.Errorf("%q fits %d groups or pods, such as %s and %s; give one of those IDs", text, len(ids), ids[0], ids[1])
	}
	members := matches[ids[0]]
	slices.SortFunc(members, func(a, b *pb.Task) int {
		return cmp.Or(a.GetCreateTime().AsTime().Compare(b.GetCreateTime().AsTime()), cmp.Compare(a.GetSpec().GetId(), b.GetSpec().GetId()))
	})
	return members, nil
}
