package source

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	"github.com/postern/postern/internal/code"
)

const (
	maxMembers    = 20_000
	maxMemberName = 1024
	maxLinks      = 8
)

// expand returns an archive without its compression, so that its members can be read in any order. It takes over file.
func expand(ctx context.Context, file section, options Options) (section, error) {
	head := make([]byte, headSize)
	n, _ := file.ReadAt(head, 0)
	if decompressorFor(string(head[:n])) == nil {
		return file, nil
	}
	defer file.Close()
	plain, _, err := decompress(file)
	if err != nil {
		return section{}, invalid("the archive cannot be decompressed: %v", err)
	}
	defer plain.Close()
	temp, err := os.CreateTemp(options.TempDir, "archive-")
	if err != nil {
		return section{}, fmt.Errorf("expand the archive: %w", err)
	}
	os.Remove(temp.Name())
	content := &meter{ctx: ctx, from: plain, limit: options.MaxBytes}
	size, err := io.Copy(temp, content)
	if err == nil {
		return section{io.NewSectionReader(temp, 0, size), temp}, nil
	}
	temp.Close()
	switch {
	case errors.Is(err, errPastLimit):
		return section{}, tooLarge("the archive", options.MaxBytes)
	case content.failed():
		return section{}, invalid("the archive cannot be decompressed: %v", err)
	}
	return section{}, fmt.Errorf("expand the archive: %w", err)
}

// member is a file's place in an archive, or the name that a link leads to.
type member struct {
	offset, size int64
	link         string
}

// listArchive reads an archive's headers, and skips its content.
func listArchive(ctx context.Context, file section) (layout, error) {
	members := map[string]member{}
	archive := tar.NewReader(file)
	for range maxMembers + 1 {
		header, err := archive.Next()
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, io.EOF):
			return func(name string) (section, error) { return openMember(file, members, name) }, nil
		case err != nil:
			return nil, problem(code.InvalidValue, "make it with docker save", "the file is not a tar archive, or is cut short")
		case len(header.Name)+len(header.Linkname) > maxMemberName:
			return nil, tooLarge("a name in the archive", maxMemberName)
		}
		name := path.Join("/", header.Name)
		switch header.Typeflag {
		case tar.TypeReg:
			offset, _ := file.Seek(0, io.SeekCurrent)
			members[name] = member{offset: offset, size: header.Size}
		case tar.TypeSymlink: // docker save stores a repeated layer as one
			members[name] = member{link: path.Join(path.Dir(name), header.Linkname)}
		case tar.TypeLink:
			members[name] = member{link: path.Join("/", header.Linkname)}
		}
	}
	return nil, problem(code.TooLarge, "make it with docker save", "the archive has more than %d members", maxMembers)
}

// openMember follows links within the archive alone.
func openMember(file section, members map[string]member, name string) (section, error) {
	name = path.Join("/", name)
	for range maxLinks {
		found, ok := members[name]
		if !ok {
			return section{}, fs.ErrNotExist
		}
		if found.link == "" {
			return section{SectionReader: io.NewSectionReader(file, found.offset, found.size)}, nil
		}
		name = found.link
	}
	return section{}, errNotRegular
}
