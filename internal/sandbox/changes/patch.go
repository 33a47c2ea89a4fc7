package changes

import (
	"bytes"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/postern/postern/internal/text/pathname"
)

// maxText is the size above which a file is shown like a binary one.
const maxText = 16 << 20

// Review is one change that is still to be applied, as it would act on the host now.
type Review struct {
	Change
	// Patch is in git's format. It is empty for a folder or a FIFO, which that cannot express.
	Patch string
	// RunsCode says that apply leaves the change out, unless it is told to make all.
	RunsCode bool
}

// Base is the folder that the paths in the patches start from: the one that holds all the changed overlays.
func (k *Kept) Base() string {
	if len(k.Overlays) == 0 {
		return ""
	}
	base := path.Join("/", string(k.Overlays[0].Path))
	for base != "/" && slices.ContainsFunc(k.Overlays, func(r root) bool { return !pathname.Within(string(r.Path), base) }) {
		base = path.Dir(base)
	}
	return base
}

// Review returns the changes that have not been applied, in the order of their paths.
func (k *Kept) Review() ([]Review, error) {
	var all []Review
	done, runsCode, base := k.applied(), k.runsCode(), k.Base()
	for n, c := range k.Changes {
		if done[n] {
			continue
		}
		now, err := host.stat(c.path())
		if err != nil {
			return nil, err
		}
		c.Conflict = (c.Conflict || !k.unchanged(c.Old, now)) && (now != nil || c.New != nil)
		before, err := hostSide(c.path(), now)
		if err != nil {
			return nil, err
		}
		after, err := k.keptSide(c)
		if err != nil {
			return nil, err
		}
		name := strings.TrimPrefix(strings.TrimPrefix(c.path(), base), "/")
		all = append(all, Review{Change: c, Patch: patch(name, before, after), RunsCode: runsCode[c.path()]})
	}
	return all, nil
}

// side is a file before or after a change. Its zero value is no file.
type side struct {
	mode   string // as git writes it
	text   []byte
	unread bool
}

const linkMode = "120000"

func fileSide(mode uint32, size int64) side {
	if mode&0o100 != 0 {
		return side{mode: "100755", unread: size > maxText}
	}
	return side{mode: "100644", unread: size > maxText}
}

func hostSide(name string, now *Old) (side, error) {
	switch {
	case now.is(Link):
		target, err := host.readlink(name)
		return side{mode: linkMode, text: []byte(target)}, err
	case !now.is(File):
		return side{}, nil
	}
	s := fileSide(now.Mode, now.Size)
	file, err := host.read(name)
	if err != nil || s.unread {
		file.Close()
		s.unread = true
		return s, nil //nolint:nilerr // a file can be replaced or deleted without being readable
	}
	defer file.Close()
	s.text, err = io.ReadAll(io.LimitReader(file, maxText))
	return s, err
}

func (k *Kept) keptSide(c Change) (side, error) {
	switch {
	case c.New.is(Link):
		return side{mode: linkMode, text: []byte(c.New.Target)}, nil
	case !c.New.is(File):
		return side{}, nil
	}
	s := fileSide(c.New.Mode, c.New.Size)
	if s.unread {
		return s, nil
	}
	var text bytes.Buffer
	err := k.copyContent(&text, c)
	s.text = text.Bytes()
	return s, err
}

func (s side) binary() bool { return s.unread || bytes.IndexByte(s.text, 0) >= 0 }

func patch(name string, before, after side) string {
	sameText := !before.unread && !after.unread && bytes.Equal(before.text, after.text)
	from, to := quote("a/"+name), quote("b/"+name)
	head := fmt.Sprintf("diff --git %s %s\n", from, to)
	switch {
	case before.mode == after.mode && sameText:
		return ""
	case before.mode == after.mode:
	case before.mode == "":
		head, from = head+"new file mode "+after.mode+"\n", "/dev/null"
	case after.mode == "":
		head, to = head+"deleted file mode "+before.mode+"\n", "/dev/null"
	case before.mode == linkMode || after.mode == linkMode:
		return patch(name, before, side{}) + patch(name, side{}, after)
	default:
		head += "old mode " + before.mode + "\nnew mode " + after.mode + "\n"
	}
	switch {
	case sameText && after.mode == "":
		// GNU patch deletes an empty file only if it is told that file's id in git.
		return head + "index e69de29..0000000\n"
	case sameText:
		return head
	case before.binary() || after.binary():
		return head + fmt.Sprintf("Binary files %s and %s differ\n", from, to)
	}
	// The library's first line is its own form of the head.
	_, hunks, _ := bytes.Cut(diff.Diff(from, before.text, to, after.text), []byte("\n"))
	return head + string(hunks)
}

// quote writes a name as git does, with octal escapes, unless it is plain ASCII without spaces.
func quote(name string) string {
	var escaped strings.Builder
	for _, b := range []byte(name) {
		if b < ' ' || b > '~' || b == '"' || b == '\\' {
			fmt.Fprintf(&escaped, `\%03o`, b)
		} else {
			escaped.WriteByte(b)
		}
	}
	if escaped.Len() == len(name) && !strings.Contains(name, " ") {
		return name
	}
	return `"` + escaped.String() + `"`
}
