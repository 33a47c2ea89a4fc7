package mutants

var imageInitMutants = []mutant{
	{"PID 1 unmounts the boot root", "TestPID1KeepsNothingOfTheBootRoot", "internal/sandbox/pid1/pid1.c",
		`umount2(".", MNT_DETACH) == 0`, "1"},
	{"PID 1 empties its bounding set in an image", "TestPID1KeepsNothingOfTheBootRoot", "internal/sandbox/pid1/pid1.c",
		"FAILED_ROOT);\n\tempty_bounding_set();", "FAILED_ROOT);"},
	{"an image's /dev is read-only", "TestPID1KeepsNothingOfTheBootRoot", "internal/sandbox/container/kernel.go",
		" | unix.MS_RDONLY", ""},
	{"PID 1's libraries are the host's", "TestPID1RunsNoCodeOfTheImage", "internal/sandbox/container/bootroot.go",
		"sources[folder] = folder", "sources[folder] = dir + folder"},
	{"a changed program loses its grant", "TestBinaryGrantCannotBeForgedInAnImage", "internal/network/owner/image.go",
		" && exe.changed == original.Ctim", ""},
	{"a binary's links are the image's own", "TestBinaryGrantCannotBeForgedInAnImage", "internal/network/owner/image.go",
		"return i.lower, name", "return i.live, name"},
	{"the folders above a mount stay folders", "TestBinaryGrantOfAMountHoldsInAnImage", "internal/network/owner/image.go",
		"return nil, fs.ErrNotExist", "break"},
	{"an update's binary is looked up in the image", "TestBinaryGrantOfAnUpdateCannotBeForgedInAnImage", "runner/binaries.go",
		"return image, nil", "return nil, nil"},
	{"an image's procfs is kept open", "TestBinaryGrantIgnoresAReplacedProcInAnImage", "internal/network/owner/owner.go",
		"f.procfs = image.procPath()", ""},
	{"only an image's root needs no privilege", "TestRootWithoutRootIsTheCallerOnTheHost", "runner/identity.go", " && hasRoot:", ":"},
}
