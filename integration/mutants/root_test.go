package mutants

var rootMutants = []mutant{
	{"another user's folder is no root", "TestRootfsShowsNoMoreThanTheCallerCanRead", "runner/rootdir.go",
		"if invoker.UID != 0 && (", "if false && ("},
	{"a rootfs is opened with the caller's access", "TestRootfsShowsNoMoreThanTheCallerCanRead", "runner/rootdir.go",
		"r.who.invoker.Do(r.openRootfs)", "r.openRootfs()"},
	{"a rootfs uncovers nothing under a mount", "TestRootfsShowsNoMoreThanTheCallerCanRead", "runner/rootdir.go",
		"if mount.Mountpoint != dir && (", "if false && ("},
	{"the root is the user's", "TestTheRootIsTheUsersAndStaysUnchanged", "runner/rootdir.go",
		"container.Rootless && from != to", "container.Rootless && false"},
	{"no command chooses the next rootfs", "TestRootfsOnTheHost", "fs/named.go", "\t\tp.checkRoot(writable)\n", ""},
	{"an image's links cannot separate nested mounts", "TestAnImagesLinksCannotSeparateNestedMounts", "fs/root.go",
		"!e.refused && (err != nil || r.Real != at)", "false && (err != nil || r.Real != at)"},
	{"a rootfs is read-only in a writable path", "TestARootfsInAWritablePathStaysUnchanged", "fs/plan.go", "\tp.protectRoot()\n", ""},
	{"the store is hidden in a rootfs", "TestRootfsOnTheHost", "fs/root.go", "slices.Concat(p.restrictions, p.concealed)", "p.restrictions"},
	{"the way to a mount cannot be renamed", "TestRenamesInTheRootDefeatNothing", "fs/plan.go", "\t\tp.pinRootFolders()\n", ""},
	{"the state is not opened through an image's link", "TestStateAndPackageFollowTheImagesLinks", "runner/state.go",
		"r.extraSteps[len(r.extraSteps)-1].Path", "filepath.Dir(r.State.Path)"},
	{"a nested sandbox keeps the root's mounts", "TestANestedSandboxCannotUncoverTheRootsFile", "runner/permit.go",
		"if inRoot && (", "if false && inRoot && ("},
}
