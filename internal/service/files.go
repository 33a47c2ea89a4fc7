package service

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// Descriptors recognises the names, such as /dev/fd/3, that stand for a file
// that the caller has open.
type Descriptors func(name string) (Descriptor, bool)

// Descriptor is a file that the caller has open.
type Descriptor interface {
	// Open returns a duplicate. access is O_RDONLY or O_WRONLY.
	Open(access int) (*os.File, error)
	// Path is where the file is, if it is in the file system.
	Path() string
}

func (s *Service) descriptor(name string) (Descriptor, bool) {
	if s.descriptors == nil {
		return nil, false
	}
	return s.descriptors(name)
}

// WithDocuments returns a service that reads these names from memory, wherever a request
// names a file to read. Relative paths in them start from the caller's working folder.
func (s *Service) WithDocuments(documents map[string][]byte) *Service {
	with := *s
	with.documents = documents
	return &with
}

// readSource reads a policy or a file like one. It reads one byte past the
// size limit, for admission to refuse.
func (s *Service) readSource(name string) (policy.Source, error) {
	return s.readUpTo(name, document.MaxSize+1)
}

// optionalSource returns nil for an empty name.
func (s *Service) optionalSource(name string) (*policy.Source, error) {
	if name == "" {
		return nil, nil
	}
	source, err := s.readSource(name)
	return &source, err
}

func (s *Service) readUpTo(name string, limit int64) (policy.Source, error) {
	source := policy.Source{Name: name, Dir: s.surroundings().Dir}
	if data, inline := s.documents[name]; inline {
		source.Data = data
		return source, nil
	}
	var file *os.File
	var err error
	descriptor, isDescriptor := s.descriptor(name)
	if isDescriptor {
		file, err = descriptor.Open(unix.O_RDONLY)
	} else {
		err = s.asCaller(func(caller account.Caller) (err error) {
			file, err = os.Open(caller.Path(name))
			return err
		})
	}
	var info os.FileInfo
	if err == nil {
		defer file.Close()
		source.Data, err = io.ReadAll(io.LimitReader(file, limit))
		if err == nil {
			info, err = file.Stat()
		}
	}
	if err != nil {
		return source, fileProblem("read", name, err)
	}
	if info.Mode().IsRegular() && !isDescriptor && (filepath.IsAbs(name) || source.Dir != "") {
		// Not filepath.Dir, which cleans: after a link, only the host knows where ".." leads.
		dir, _ := filepath.Split(name)
		if !filepath.IsAbs(dir) {
			dir = source.Dir + "/" + dir
		}
		source.Dir = dir
	}
	return source, nil
}

// regularFiles returns the regular files that names, or the descriptors that they
// name, refer to. One that cannot be examined stays, for the runner to refuse.
func (s *Service) regularFiles(names ...string) []string {
	var files []string
	for _, name := range names {
		if _, inline := s.documents[name]; inline {
			continue
		}
		if descriptor, ok := s.descriptor(name); ok {
			name = descriptor.Path()
		}
		info, err := s.stat(name)
		if err == nil && info.Mode().IsRegular() || err != nil && !errors.Is(err, os.ErrNotExist) {
			files = append(files, name)
		}
	}
	return files
}

// createOutput opens a file for postern to write. View is as for fs.Output.
func (s *Service) createOutput(name string, view *fs.Request) (file *os.File, err error) {
	if descriptor, ok := s.descriptor(name); ok {
		file, err = descriptor.Open(unix.O_WRONLY)
	} else {
		err = s.asCaller(func(caller account.Caller) (err error) {
			file, err = createExact(caller, name, view)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	return file, nil
}

// createExact creates or truncates a file, and follows no link that a command could have planted.
func createExact(caller account.Caller, name string, view *fs.Request) (*os.File, error) {
	name, err := caller.PhysicalAbs(name)
	if err != nil {
		return nil, err
	}
	name, exposed, err := fs.Output(rootfs.Host{}, view, name)
	if err != nil {
		return nil, err
	}
	flags := unix.O_WRONLY | unix.O_CREAT | unix.O_NOCTTY
	if exposed {
		flags |= unix.O_NONBLOCK // a command could have left a FIFO that nobody reads
	}
	file, err := rootfs.OpenExact(name, flags, caller.FileMode())
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return file, err
	}
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		file.Close()
		return nil, errors.New("another run is writing it")
	}
	return file, file.Truncate(0)
}

func fileProblem(verb, name string, err error) policy.Problem {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		err = pathErr.Err
	}
	return policy.Problem{Code: code.PathNotFound, Message: fmt.Sprintf("cannot %s %s: %v", verb, name, err)}
}

// sameFile reports whether two names are, or are about to be, one regular file.
func (s *Service) sameFile(a, b string) bool {
	_, aIsDescriptor := s.descriptor(a)
	_, bIsDescriptor := s.descriptor(b)
	if a == "" || b == "" || aIsDescriptor && bIsDescriptor {
		return false
	}
	first, errA := s.stat(a)
	second, errB := s.stat(b)
	if errA != nil || errB != nil {
		return filepath.Clean(a) == filepath.Clean(b)
	}
	return first.Mode().IsRegular() && os.SameFile(first, second)
}

func (s *Service) stat(name string) (os.FileInfo, error) { return os.Stat(s.surroundings().Path(name)) }
