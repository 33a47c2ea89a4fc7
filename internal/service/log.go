package service

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/postern/postern/fs"
	"github.com/postern/postern/internal/sandbox/rootfs"
	"github.com/postern/postern/internal/service/runlog"
	"github.com/postern/postern/internal/sys/account"
	"github.com/postern/postern/internal/sys/descriptor"
	"github.com/postern/postern/policy"
	"github.com/postern/postern/runner"
)

// systemLog is the name that stands for the system's log, and not for a file.
const systemLog = "syslog"

// openLog is the log of runs, as one call has it open.
type openLog struct {
	name string
	// view is as for fs.Output.
	view *fs.Request
	to   interface {
		Append(runlog.Line) error
		Close() error
	}
}

// logName returns the call's log, or "", and the flag or variable that names it.
func (s *Service) logName(call Call) (name, origin string) {
	if call.Log != "" {
		return call.Log, "--log"
	}
	name, _ = s.surroundings().LookupEnv("POSTERN_LOG")
	return name, "$POSTERN_LOG"
}

// logFile is the log's name if that is a file's, and otherwise "".
func (s *Service) logFile(call Call) string {
	if name, _ := s.logName(call); name != systemLog {
		return name
	}
	return ""
}

// openLog can return both a log and an error, if the disk is nearly full: a refusal's line may still fit.
func (s *Service) openLog(name string, view *fs.Request) (log *openLog, _ error) {
	err := s.asCaller(func(caller account.Caller) (err error) {
		if name == systemLog {
			to, err := runlog.DialSyslog()
			if err == nil {
				log = &openLog{name, view, to}
			}
			return err
		}
		var file runlog.File
		if descriptor, ok := s.descriptor(name); ok {
			file.Inherited = true
			file.File, err = descriptor.Open(unix.O_WRONLY)
		} else {
			file.File, err = openToAppend(caller, name, view)
		}
		if err != nil {
			return err
		}
		if isRegular(file.File) {
			file.Reader, _ = os.Open(descriptor.Path(file.Fd())) // a shared log may be write-only
		}
		log = &openLog{name, view, file}
		return reserve(file.File, firstRoom)
	})
	return log, err
}

// openToAppend is stricter than createExact. Runs under other policies share a log, so
// this one's cannot tell whether a command could have put a link in its place.
func openToAppend(caller account.Caller, name string, view *fs.Request) (*os.File, error) {
	name, err := caller.PhysicalAbs(name)
	if err != nil {
		return nil, err
	}
	folder, base := filepath.Split(name)
	folder, exposed, err := fs.Output(rootfs.Host{}, view, folder)
	if err != nil {
		return nil, err
	}
	// O_NONBLOCK refuses a FIFO that nobody reads.
	const flags = unix.O_WRONLY | unix.O_APPEND | unix.O_CREAT | unix.O_NOCTTY | unix.O_NONBLOCK
	file, err := rootfs.OpenExact(filepath.Join(folder, base), flags, caller.FileMode())
	if errors.Is(err, unix.ELOOP) {
		return nil, errors.New("it is a link, which an earlier command could have made; name the file itself")
	} else if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.Mode()&os.ModeNamedPipe != 0:
		err = errors.New("it is a FIFO, which a command could write to; pass a pipe as /dev/fd/N")
	case exposed && info.Sys().(*syscall.Stat_t).Nlink > 1:
		err = errors.New("it has a second hard link, through which a command could change it")
	default:
		return file, nil
	}
	file.Close()
	return nil, err
}

// appendToLog writes a line and closes the log. It opens a named file again, as
// that may have been rotated during the run.
func (s *Service) appendToLog(log *openLog, line runlog.Line) error {
	if file, ok := log.to.(runlog.File); ok && !file.Inherited {
		current, err := s.openLog(log.name, log.view)
		if current == nil { // The line is better in the old file than nowhere.
			_ = file.Append(line)
			file.Close()
			return err
		}
		file.Close()
		log = current
	}
	return cmp.Or(log.to.Append(line), log.to.Close())
}

// logLine masks what the runner does not: the command, and the problems of a call that it never got.
func (o *outputs) logLine(result runner.Result) runlog.Line {
	admitted, mask := cmp.Or(o.admitted.Load(), &Admission{}), o.secrets().Text
	args := admitted.command
	if args == nil {
		args = o.call.Args
	}
	if len(args) == 0 {
		args = result.DefaultCommand
	}
	if o.call.Policy.File != "" && admitted.Policy == nil && admitted.input.File == nil {
		args = args[:min(len(args), 1)] // The policy was not read, so any argument may hold one of its secrets.
	}
	line := runlog.Line{Result: result, Command: []string{}}
	for _, arg := range args {
		line.Command = append(line.Command, mask(arg))
	}
	line.Errors, line.Warnings = maskProblems(result.Errors, mask), maskProblems(result.Warnings, mask)
	return line
}

func maskProblems(problems []policy.Problem, mask func(string) string) []policy.Problem {
	masked := make([]policy.Problem, len(problems))
	for n, problem := range problems {
		problem.Message, problem.Hint = mask(problem.Message), mask(problem.Hint)
		masked[n] = problem
	}
	return masked
}
