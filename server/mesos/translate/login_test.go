package translate

import (
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	mesos "tasklet/api/mesos/v1"
	"tasklet/api/mesos/wire"
)

// The bytes are as Mesos's own Secret gives them: its type is field 1, and its value field 3.
func TestAnImagesConfigIsReadInBothEncodings(t *testing.T) {
	const config = `{"credsStore": "absent", "auths": {"https://index.docker.io/v1/": {"auth": "bWU6c2VjcmV0"}, "other.test": {"auth": "YTpi"}}}`
	field := func(number protowire.Number, content string) string {
		return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), content))
	}
	for encoding, data := range map[wire.Encoding]string{
		wire.JSON:     fmt.Sprintf(`{"name": "me/app", "config": {"type": "VALUE", "value": {"data": %q}}}`, base64.StdEncoding.EncodeToString([]byte(config))),
		wire.Protobuf: field(1, "me/app") + field(3, "\x08\x02"+field(3, field(1, config))),
	} {
		var image mesos.Image_Docker
		require.NoError(t, encoding.Unmarshal([]byte(data), &image))
		login, err := registryLogin(&image)
		require.NoError(t, err)
		require.Equal(t, "me secret", login.GetUsername()+" "+login.GetPassword(), encoding)
	}
}
