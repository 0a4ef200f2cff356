package runtime

// Credentials open a registry, and say who is asking. They are never stored with an image.
type Credentials struct {
	// Framework is whose they are. An image that only they open is private to it. Empty stands for
	// the node itself, which may use every image.
	Framework string

	Username, Password string
	// IdentityToken is exchanged for an access token; BearerToken is one.
	IdentityToken, BearerToken string
	// Host is the only one that gets them, with the token service that it names.
	// It may be a mirror. The default is the registry in the image's name.
	Host string
}

// IsEmpty is true if there is nothing to send.
func (c Credentials) IsEmpty() bool {
	return c.Password == "" && c.IdentityToken == "" && c.BearerToken == ""
}
