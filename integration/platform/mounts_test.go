//go:build integration

package platform

import (
	"os"
	"testing"

	"github.com/postern/postern/integration/internal/harness"
)

const binding = "--installation " + harness.Installation + " --bind "

func TestACallBindsWhatItsPackageDeclares(t *testing.T) {
	harness.EachStore(t, func(h *harness.Host) {
		h.Install("mounts: {work: {at: /work, access: write}, docs: {at: /data/docs, access: read}, try: {at: /try, access: overlay}}")
		h.Write("a: b/old", "")
		h.Write("docs/guide", "the guide")
		h.Write("try/file", "before")
		h.Must(os.Symlink("a: b", h.Path("work")))
		const all = binding + "work=work --bind docs=docs --bind try=try"

		h.Sh(all+" --keep-changes kept", `pwd; cat /data/docs/guide; touch made; printf after > /try/file
			touch /data/docs/x 2>&1 | grep -q 'Read-only file system'`).Prints("/work\nthe guide").
			Expect(h.Exists("a: b/made") && h.Read("try/file") == "before", "only the writable folder changed")
		h.Postern("apply", "kept").Exits(0).Expect(h.Read("try/file") == "after", "the overlay's change")

		h.Sh(binding+"work=work --bind docs=docs", "true").Refused("REQUIRED").Says("--bind try=DIR")
		h.Sh(all+" --bind other=docs", "true").Refused("UNKNOWN_FIELD")
		h.Sh(all+" --mount docs:/data/docs:rw", "true").Refused("INVALID_VALUE")
		h.Sh(all+" --bind docs=work", "true").Exits(125).Says("bound already")
		h.Sh("--bind work=work", "true").Refused("SYNTAX")
		for _, wrong := range []string{"misspelt", "docs/guide", "docs:/etc:rw"} {
			h.Sh(binding+"docs=docs --bind try=try --bind work="+wrong, "true").Refused("PATH_NOT_FOUND").
				Expect(!h.Exists("misspelt"), "no new folder")
		}
	})
}

func TestABoundFolderIsOpenedAsTheCallerAndHidesTheStore(t *testing.T) {
	harness.EachCaller(t, func(h *harness.Host) {
		h.SetStore(h.Path("store.db"))
		h.Write("dist/code", "packaged")
		h.Install("files: dist\nauth: [TOKEN]\nmounts: {work: {at: /work, access: write}}",
			"--auth", "TOKEN=file:"+h.Write("token", "the-credential"))
		h.Sh(binding+"work=.", `cat dist/code /package/code
			for f in token store.db store.db.d/packages/*/code; do if test -s $f && cat $f; then exit 1; fi; done
			if mv token moved; then exit 1; fi`).Prints("packagedpackaged")
		h.Sh(binding+"work=store.db.d", "true").Exits(125)
	})
	h := harness.New(t)
	h.UseStore()
	h.UnderSudo()
	h.Install("mounts: {work: {at: /work, access: read}}")
	outer := h.Folder()
	h.Write(outer+"/inner/file", "root's")
	h.Sh(binding+"work="+outer+"/inner", "cat file").Prints("root's")
	h.Must(os.Chmod(outer, 0o700))
	h.Sh(binding+"work="+outer+"/inner", "cat file").Refused("PATH_NOT_FOUND")
}
