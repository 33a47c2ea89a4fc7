package authority

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/text/document"
	"github.com/postern/postern/policy"
)

// additionRow is a row of the table additions. A grant has one for each range
// of ports, and an ICMP grant has one whose ports are 0.
type additionRow struct {
	sequence                    int
	id, host, protocol, program string
	rules                       string
	ports                       policy.PortRange
}

func rowsOf(sequence int, grant policy.Entry) (rows []additionRow) {
	host := policy.Entry{Name: grant.Name, Prefix: grant.Prefix}.Label()
	row := additionRow{
		sequence: sequence, id: grant.ID, host: host, protocol: string(grant.Protocol), program: grant.Binary, rules: rulesText(grant),
	}
	if grant.Protocol == policy.ICMP {
		return []additionRow{row}
	}
	for _, ports := range grant.Ports {
		row.ports = ports
		rows = append(rows, row)
	}
	return rows
}

// grantsOf takes rows in order. It neither checks nor normalises the grants, so
// one that is no longer valid can still be shown and replaced.
func grantsOf(rows []additionRow) (grants Additions, _ error) {
	for n, row := range rows {
		if n == 0 || row.sequence != rows[n-1].sequence || row.rules != rows[n-1].rules {
			grant := policy.Entry{ID: row.id, Name: row.host, Protocol: policy.Protocol(row.protocol), Binary: row.program}
			if err := readRules(row.rules, &grant); err != nil {
				return nil, fmt.Errorf("the rules of the addition %s are damaged: %w", grant.Label(), err)
			}
			grants = append(grants, grant)
		}
		if last := &grants[len(grants)-1]; row.ports.To > 0 {
			last.Ports = append(last.Ports, row.ports)
		}
	}
	return grants, nil
}

// holdsWhole reports whether rows read back as grant, in every field.
func holdsWhole(rows []additionRow, grant policy.Entry) bool {
	grants, _ := grantsOf(rows) // there are none after an error
	return slices.ContainsFunc(grants, func(stored policy.Entry) bool {
		if reflect.DeepEqual(stored, grant) {
			return true
		}
		normal, _ := stored.Normalize()
		return reflect.DeepEqual(normal, grant)
	})
}

func (t tx) additions(installation string) (Additions, error) {
	var rows []additionRow
	var r additionRow
	err := t.each(`SELECT sequence, id, host, protocol, program, rules, port_from, port_to
		FROM additions WHERE installation = $1 ORDER BY sequence, port_from`,
		[]any{installation}, []any{&r.sequence, &r.id, &r.host, &r.protocol, &r.program, &r.rules, &r.ports.From, &r.ports.To},
		func() error {
			rows = append(rows, r)
			return nil
		})
	if err != nil {
		return nil, err
	}
	return grantsOf(rows)
}

// saveAdditions refuses a grant with a field that has no column: without that
// field, it could allow more than the admin meant.
func (t tx) saveAdditions(installation string, grants Additions) error {
	if err := t.exec("DELETE FROM additions WHERE installation = $1", installation); err != nil {
		return err
	}
	size := 0
	for n, grant := range grants {
		rows := rowsOf(n, grant)
		if !holdsWhole(rows, grant) {
			return Refusal{{
				Place: policy.Place{Path: "/network/grants/" + strconv.Itoa(n)}, Code: code.InvalidValue,
				Message: "the store cannot hold all of the grant " + grant.Label(),
				Hint:    "an addition can have only id, host, protocol, ports, binary, http and git",
			}}
		}
		if size += len(rows) * len(rows[0].rules); size > document.MaxSize {
			return refuse(code.TooLarge, "join single ports into ranges",
				"the additions' rules are over 8 MiB, counted once for each range of ports")
		}
		for _, r := range rows {
			err := t.exec(`INSERT INTO additions (installation, sequence, id, host, protocol, program, rules, port_from, port_to)
				VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
				installation, r.sequence, r.id, r.host, r.protocol, r.program, r.rules, r.ports.From, r.ports.To)
			if err != nil {
				return err
			}
		}
	}
	return nil
}
