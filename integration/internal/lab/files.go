package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// CABundle is the system's list of trusted certificates. In the lab it holds
// only the lab's authority, so clients need no option.
const CABundle = "/etc/ssl/certs/ca-certificates.crt"

// rootsFolder has root's default store, and the packages of stores on PostgreSQL.
const rootsFolder = "/var/lib/postern"

// mountPrivateFiles gives the lab its own /proc, /run, package cache and name service files.
// Tests may write to those files, and to no other in /etc.
func mountPrivateFiles(dir string) error {
	// First, so that no later mount reaches the real machine.
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	if err := syscall.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return fmt.Errorf("mount /proc: %w", err)
	}
	if err := syscall.Mount("tmpfs", "/run", "tmpfs", 0, "mode=0755"); err != nil {
		return fmt.Errorf("mount /run: %w", err)
	}
	if err := os.MkdirAll(rootsFolder, 0o700); err != nil {
		return err
	}
	if err := syscall.Mount("tmpfs", rootsFolder, "tmpfs", 0, "mode=0700"); err != nil {
		return fmt.Errorf("mount %s: %w", rootsFolder, err)
	}
	// On a mount of the lab's own, the files are out of reach of programs on the
	// real machine, such as those that add an authority to every bundle they find.
	dir = filepath.Join(dir, "etc")
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=0755"); err != nil {
		return fmt.Errorf("mount %s: %w", dir, err)
	}
	for path, text := range map[string]string{
		"/etc/resolv.conf":   "nameserver " + Resolver + "\n",
		"/etc/hosts":         "127.0.0.1 localhost\n::1 localhost\n",
		"/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\nservices: files\nprotocols: files\n",
		CABundle:             "",
	} {
		if err := cover(dir, path, text); err != nil {
			return fmt.Errorf("replace %s: %w", path, err)
		}
	}
	return nil
}

func cover(dir, path, text string) error {
	// systemd makes resolv.conf a link into /run, which is now ours and empty.
	if target, err := os.Readlink(path); err == nil {
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		if strings.HasPrefix(target, "/run/") {
			if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
				return err
			}
			return os.WriteFile(target, []byte(text), 0o644)
		}
	}
	own := filepath.Join(dir, filepath.Base(path))
	if err := os.WriteFile(own, []byte(text), 0o644); err != nil {
		return err
	}
	return syscall.Mount(own, path, "", syscall.MS_BIND, "")
}
