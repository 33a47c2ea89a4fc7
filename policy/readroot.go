package policy

import (
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/internal/text/reference"
)

// readRoot reads image or rootfs. They are one value, so either flag replaces either field of a file.
func (r *reader) readRoot(field string, n *document.Node) {
	if _, ok := r.Text(n); !ok {
		return
	}
	if other := r.root; other.field != "" && other.isFlag == (r.flag != "") {
		conflict := "image and rootfs cannot both be given"
		if other.field == field {
			conflict = field + " can be given only once"
		}
		r.check(n, invalid("leave one out", "%s: a sandbox has one root", conflict))
		return
	}
	r.root = rootChoice{field, r.flag != "", r.lazyPlace(n)}
	r.policy.Image, r.policy.Rootfs = "", Path{}
	if field == "image" {
		r.readImage(n)
	} else if name, ok := r.pathIn(n, field); ok {
		r.policy.Rootfs = Path{Name: name, At: r.lazyPlace(n).place()}
	}
}

// rootChoice is the latest mention of image or rootfs.
type rootChoice struct {
	field  string
	isFlag bool
	at     lazyPlace
}

func (d *draft) checkRoot() {
	if d.root.field != "" && len(d.policy.With) > 0 {
		d.refuse(d.root.at, code.InvalidValue, d.root.field+" cannot be combined with `with`: the host's toolchains need the host's system folders",
			"use a root that has the toolchain, and show a cache or a settings file with --mount")
	}
}

func (r *reader) readImage(n *document.Node) {
	image, err := reference.Parse(n.Text)
	if err != nil {
		r.check(n, invalid(reference.Forms, "%v", err))
		return
	}
	if image.IsLocal() {
		var ok bool
		if image.Path, ok = r.Path(n, image.Path, r.dir); !ok {
			return
		}
		if again, _ := reference.Parse(image.String()); again != image {
			r.check(n, invalid("move it, or name it through a link whose path has no colon",
				"the path %s cannot be told from a tag or a digest", document.Quote(image.Path)))
			return
		}
	}
	r.policy.Image = image.String()
}
