package model

import (
	pb "tasklet/api/tasklet/v1"
	"tasklet/runtime"
)

// Credentials translates a framework's login, which may be nil.
func Credentials(framework string, login *pb.RegistryLogin) runtime.Credentials {
	return runtime.Credentials{
		Framework: framework, Username: login.GetUsername(), Password: login.GetPassword(),
		IdentityToken: login.GetIdentityToken(), BearerToken: login.GetRegistryToken(),
	}
}

// RegistryLogin undoes Credentials. It is nil if they are empty.
func RegistryLogin(c runtime.Credentials) *pb.RegistryLogin {
	if c.IsEmpty() {
		return nil
	}
	return &pb.RegistryLogin{Username: c.Username, Password: c.Password, IdentityToken: c.IdentityToken, RegistryToken: c.BearerToken}
}

func checkLogin(login *pb.RegistryLogin) error {
	switch {
	case login != nil && Credentials("", login).IsEmpty():
		return invalid("the registry login has no password or token, which a spec from the node never shows; put it back, or leave the login out")
	case login.GetPassword() != "" && login.GetUsername() == "":
		return invalid("the registry login has a password and no user")
	}
	return nil
}
