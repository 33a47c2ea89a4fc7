package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/runner"
)

func inspectCommand(svc *service.Service) *cobra.Command {
	return command(&cobra.Command{
		Use: "inspect ID", Short: "Show a run's policy, traffic, learned addresses and ruleset", Args: takes("ID"),
		Long:    "Show a live run's policy, traffic, learned addresses, counters and ruleset, or an ended run's result.",
		Example: "  sudo postern inspect build-42", ValidArgsFunction: completeRun(svc),
	}, func(args []string, asJSON bool) error {
		run, err := svc.Inspect(args[0])
		return printAnswer(run, err, asJSON, printRun)
	})
}

func printRun(run service.RunInfo) error {
	var result runner.Result
	var err error
	if run.Result != nil {
		err = json.Unmarshal(run.Result, &result)
		run.Status = fmt.Sprintf("%s, exit status %d, after %d ms", run.Status, result.ExitCode, result.DurationMs)
	} else if run.Network != nil { // A waiting run has none.
		err = json.Unmarshal(run.Network, &result.Network)
	}
	if err != nil {
		return fmt.Errorf("read the run's record: %w", err)
	}
	fields := []string{
		"Run", run.ID, "Status", run.Status, "Command", commandLine(run.Command), "User", run.User,
		"Started", localTime(run.Started), "Installation", run.Installation,
		"Image", run.Image, "Ref", run.Ref, "Actor", run.Actor, "Agent run", run.AgentRun, "Labels", labelList(run.Labels),
		"Policy", cmp.Or(string(run.Policy), result.PolicyDigest),
	}
	for _, problem := range result.Errors {
		fields = append(fields, "Error", problem.Message)
	}
	for _, problem := range result.Warnings {
		fields = append(fields, "Warning", problem.Message)
	}
	if err := printFields(fields...); err != nil {
		return err
	}
	if err := printDecrypted(service.DecryptedIn(run)); err != nil {
		return err
	}
	if err := printTraffic(result.Network); err != nil || run.Snapshot == nil {
		return err
	}

	var resolved, counters [][]any
	for _, entry := range run.Learned {
		resolved = append(resolved, []any{entry.Address, strings.Join(entry.Names, " ")})
	}
	for _, counter := range run.Counters {
		counters = append(counters, []any{counter.Name, counter.Packets, counter.Bytes})
	}
	// The title is a released name. These are the addresses that DNS gave for granted names.
	err = errors.Join(section("Learned addresses", "ADDRESS NAMES", resolved), section("Counters", "COUNTER PACKETS BYTES", counters))
	fmt.Printf("\nRuleset\n%s", run.Ruleset)
	return err
}

func printTraffic(network runner.Network) error {
	port := func(number int) string {
		if number == 0 {
			return ""
		}
		return strconv.Itoa(number)
	}
	var allowed, denied, sent, refused [][]any
	for _, f := range network.Allowed {
		allowed = append(allowed, []any{
			f.Host, f.Address, port(f.Port), f.Protocol, f.Grant, f.Connections, f.BytesSent, f.BytesReceived, f.Binary,
		})
		if f.Requests > 0 {
			sent = append(sent, []any{cmp.Or(f.Host, f.Address), f.Port, f.Requests})
		}
	}
	for _, d := range network.Denied {
		if d.Method != "" {
			refused = append(refused, []any{cmp.Or(d.Host, d.Address), d.Port, d.Reason, d.Count, d.Method, d.Path, d.Ref, d.Binary})
		} else {
			denied = append(denied, []any{d.Host, d.Address, port(d.Port), d.Protocol, d.Reason, d.Count, d.Binary})
		}
	}
	err := errors.Join(
		section("Allowed", "HOST ADDRESS PORT PROTOCOL GRANT CONNECTIONS SENT RECEIVED BINARY", allowed),
		sectionIfAny("Allowed requests", "HOST PORT REQUESTS", sent),
		section("Denied", "HOST ADDRESS PORT PROTOCOL REASON COUNT BINARY", denied),
		sectionIfAny("Denied requests", "HOST PORT REASON COUNT METHOD PATH REF BINARY", refused),
	)
	if network.Omitted > 0 {
		fmt.Printf("\n%d more are not listed.\n", network.Omitted)
	}
	return err
}

func printDecrypted(causes []service.DecryptionCause) error {
	var rows [][]any
	for _, cause := range causes {
		rows = append(rows, []any{cause.Host, cause.Kind, cause.Text})
	}
	return sectionIfAny("Decrypted hosts", "HOST KIND WHAT", rows)
}

func sectionIfAny(title, header string, rows [][]any) error {
	if len(rows) == 0 {
		return nil
	}
	return section(title, header, rows)
}

func section(title, header string, rows [][]any) error {
	if len(rows) == 0 {
		_, err := fmt.Printf("\n%s: none\n", title)
		return err
	}
	fmt.Printf("\n%s\n", title)
	return printTable(header, rows)
}
