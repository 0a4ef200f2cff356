//go:build windows

package windows

import (
	"fmt"
	"os"
	"os/user"
	"testing"
	"unsafe"

	"github.com/Microsoft/go-winio"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	pb "tasklet/api/tasklet/v1"
	"tasklet/platform_windows/kernel/object"
	"tasklet/platform_windows/kernel/section"
	"tasklet/runtime"
)

// powersRole makes the test program print what its token and its standard output allow.
const powersRole = "-powers"

func printPowers() error {
	administrators, err := windows.CreateWellKnownSid(windows.WinBuiltinAdministratorsSid)
	if err != nil {
		return err
	}
	isAdministrator, err := windows.Token(0).IsMember(administrators)
	if err != nil {
		return err
	}
	privileges := make([]byte, 4096)
	if err := windows.GetTokenInformation(windows.GetCurrentProcessToken(), windows.TokenPrivileges, &privileges[0], uint32(len(privileges)), new(uint32)); err != nil {
		return err
	}
	// Every token keeps the privilege of passing through directories.
	isPrivileged := (*windows.Tokenprivileges)(unsafe.Pointer(&privileges[0])).PrivilegeCount > 1
	output, err := describeHandle(windows.Handle(os.Stdout.Fd()))
	fmt.Printf("administrator %v, privileged %v, writes %v\n", isAdministrator, isPrivileged, output.access&windows.FILE_WRITE_DATA != 0)
	return err
}

func TestATaskHasNoPowerUnlessItNamesTheDaemonsUser(t *testing.T) {
	n := newNode(t).start()
	own, err := user.Current()
	require.NoError(t, err)
	const weak, strong = "administrator false, privileged false, writes true\n", "administrator true, privileged true, writes true\n"
	for name, want := range map[string]string{"": weak, "nobody": weak, "root": strong, own.Username: strong} {
		spec := &pb.TaskSpec{Id: "user " + fmt.Sprint(len(name)), Command: &pb.Command{Argv: []string{self, powersRole}, User: name}}
		task := n.launch("", spec)
		require.Equal(t, pb.TaskState_TASK_FINISHED, n.wait(task).GetState(), name)
		require.Equal(t, want, output(task), name)
	}

	n.launch("", puppet("weak", "sleep"))
	n.killDaemon()
	n.flags = append(n.flags, "--default-user", "root")
	n.start()
	require.Equal(t, weak, succeeds(t, n.taskctl("exec", "weak", "--", self, powersRole)), "an exec has its task's user")
	require.Equal(t, strong, succeeds(t, n.taskctl("run", "--", self, powersRole)))

	confined := puppet("confined")
	confined.Command.User = "root"
	confined.Unprivileged = true
	require.Contains(t, n.wait(n.launch("", confined)).GetMessage(), "no power over the node")
	require.Contains(t, fails(t, n.taskctl("run", "--user", "Guest", "cmd")), "leave the user out")
}

// A task of the service may make objects in the global namespace. A record of its own making could have the daemon run anything.
func TestARecordThatAnotherUserOwnsIsNotOpened(t *testing.T) {
	in := newInstance(t)
	id := runtime.NewID()
	descriptor, err := windows.SecurityDescriptorFromString("O:LSD:(A;;GA;;;WD)")
	require.NoError(t, err)
	// Windows lets only this privilege give an object away.
	require.NoError(t, winio.EnableProcessPrivileges([]string{winio.SeRestorePrivilege}))
	attributes := &windows.SecurityAttributes{Length: uint32(unsafe.Sizeof(windows.SecurityAttributes{})), SecurityDescriptor: descriptor}
	forged, err := windows.CreateFileMapping(windows.InvalidHandle, attributes, windows.PAGE_READWRITE, 0, section.Bytes, windows.StringToUTF16Ptr(in.objects().Name(object.Record, id)))
	require.NoError(t, err)
	defer windows.Close(forged)

	records := section.NewStore(in.objects())
	defer records.Close()
	require.Error(t, records.Make(id))
	ids, err := records.IDs()
	require.NoError(t, err)
	require.Empty(t, ids)
}
