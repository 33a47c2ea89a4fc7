package mutants

var recordMutants = []mutant{
	{"the log is read-only inside", "TestTheCommandCannotChangeTheLog", "internal/service/call.go", ", s.logFile(r.call))", ")"},
	{"no planted link before the log", "TestTheLogIsOpenedWithCare", "internal/service/log.go",
		"fs.Output(rootfs.Host{}, view, folder)", "fs.Output(rootfs.Host{}, &fs.Request{}, folder)"},
	{"no hard link to the log", "TestTheLogIsOpenedWithCare", "internal/service/log.go", "Nlink > 1", "Nlink > 9"},
	{"lines in a pipe stay apart", "TestParallelRunsNeverMixTheirLines", "internal/service/runlog/file.go", "f.lock(nil)", ""},
	{"a cut line is ended", "TestALineThatWasCutDoesNotSpoilTheNext", "internal/service/runlog/file.go",
		" || !f.endsWithNewline(info.Size())", ""},
	{"a full disk refuses the run", "TestAFullDiskFailsTheRun", "internal/service/room.go", "size); isDiskFull(err)", "size); false"},
	{"lost events fail the run", "TestAFullDiskFailsTheRun", "internal/service/outputs.go",
		`failIf(result, "--events", o.call.EventsFile, err)`, ""},
	{"the log's command is masked", "TestRecordsMaskSecretsEvenIfTheRunIsRefused", "internal/service/log.go", "mask(arg)", "arg"},
	{"a refused call's labels are masked", "TestRecordsMaskSecretsEvenIfTheRunIsRefused", "internal/service/call.go",
		"call.Labels = r.outputs.maskedLabels()", ""},
	{"long lines reach syslog in parts", "TestTheSystemsLogGetsEveryLineWhole", "internal/service/runlog/syslog.go",
		"maxMessage = 8000", "maxMessage = 800000"},
}
