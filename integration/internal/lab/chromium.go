package lab

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"syscall"
)

const chromiumSettings = "/etc/chromium"

// TrustInChromium has Debian's Chromium, which does not read CABundle, trust
// the lab's authority until undo is called. It does so as a company would, with
// a policy file, on a mount that only the lab sees.
func (w *Web) TrustInChromium() (undo func() error, err error) {
	if err := syscall.Mount("tmpfs", chromiumSettings, "tmpfs", 0, "mode=0755"); err != nil {
		return nil, fmt.Errorf("cover %s: %w", chromiumSettings, err)
	}
	undo = func() error { return syscall.Unmount(chromiumSettings, syscall.MNT_DETACH) }
	const folder = chromiumSettings + "/policies/managed"
	policy := fmt.Appendf(nil, `{"CACertificates": [%q]}`, base64.StdEncoding.EncodeToString(w.authority.root.Raw))
	if err := errors.Join(os.MkdirAll(folder, 0o755), os.WriteFile(folder+"/lab.json", policy, 0o644)); err != nil {
		return nil, errors.Join(err, undo())
	}
	return undo, nil
}
