//go:build !unix

package doctor

// trusted is always true here, where the checks run no program that the settings name.
func trusted(string) bool { return true }
