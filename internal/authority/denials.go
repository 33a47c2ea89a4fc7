package authority

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/postern/postern/runner"
)

// The statuses of a denial.
const (
	pending  = "pending"
	approved = "approved"
	rejected = "rejected"
)

// mostPending bounds an installation's pending denials. Decided ones are not bounded, as each took an admin.
const mostPending = 1000

// dropped is the reason of the one row of each installation that counts the denials that were not kept.
const dropped = "dropped"

// Denial sums up what an installation's calls were denied at one destination, for one reason.
// The command chose its text.
type Denial struct {
	ID           string `json:"id"`
	Installation string `json:"installation"`
	Host         string `json:"host"`
	// Address is the latest, if there is a Host.
	Address  string `json:"address,omitempty"`
	Port     int    `json:"port"`
	Protocol string `json:"protocol"`
	Binary   string `json:"binary"`
	Method   string `json:"method,omitempty"`
	Path     string `json:"path,omitempty"`
	Ref      string `json:"ref,omitempty"`
	Reason   string `json:"reason"`

	Count     int64  `json:"count"`
	FirstSeen string `json:"firstSeen"`
	LastSeen  string `json:"lastSeen"`
	Status    string `json:"status"`
}

// denialOf derives the id from what denials must share to be merged. So writers need
// not agree on a number, and an id never comes to mean another destination.
func denialOf(installation string, from runner.Denial) Denial {
	d := Denial{
		Installation: installation, Host: storable(from.Host), Address: from.Address, Port: from.Port, Protocol: from.Protocol,
		Binary: storable(from.Binary), Method: storable(from.Method), Path: storable(from.Path), Ref: storable(from.Ref),
		Reason: from.Reason, Count: int64(from.Count),
	}
	key := fmt.Appendf(nil, "%q %d %t", []string{
		installation, cmp.Or(d.Host, d.Address), d.Protocol, d.Binary, d.Method, d.Path, d.Ref, d.Reason,
	}, d.Port, d.Host == "")
	sum := sha256.Sum256(key)
	d.ID = hex.EncodeToString(sum[:12])
	return d
}

// denialSet holds denials by id.
type denialSet map[string]Denial

func (s denialSet) add(d Denial) {
	d.Count += s[d.ID].Count
	s[d.ID] = d
}

// keepDenials adds to the counts. version is the installation's at the start of the call, and
// omitted is how many entries the run itself had no room for.
func (t tx) keepDenials(installation string, version int64, denials denialSet, omitted int64) error {
	if len(denials) == 0 && omitted == 0 {
		return nil
	}
	// It can be gone if the call has lost its lease.
	if found, err := t.column("SELECT id FROM installations WHERE id = $1", installation); err != nil || len(found) == 0 {
		return err
	}
	at, err := t.nowText()
	if err != nil {
		return err
	}
	// Writing this row first makes an installation's writers take turns.
	overflow := denialOf(installation, runner.Denial{Reason: dropped})
	overflow.Count = omitted
	if err := t.mergeDenial(overflow, at, version); err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(denials)) {
		if err := t.mergeDenial(denials[id], at, version); err != nil {
			return err
		}
	}
	// Of those seen at the same time, the ones that were tried most stay.
	const excess = `SELECT id FROM denials WHERE installation = $1 AND status = 'pending' AND id <> $2
		ORDER BY last_seen DESC, count DESC, id LIMIT 1000000 OFFSET $3`
	evicted, err := t.column("DELETE FROM denials WHERE status = 'pending' AND id IN ("+excess+") RETURNING id",
		installation, overflow.ID, mostPending)
	if err != nil || len(evicted) == 0 {
		return err
	}
	overflow.Count = int64(len(evicted))
	return t.mergeDenial(overflow, at, version)
}

// mergeDenial makes an approved denial pending again if a call that started after the
// approval met it: then the addition is gone, or did not help.
func (t tx) mergeDenial(d Denial, at string, version int64) error {
	return t.exec(`INSERT INTO denials
		(id, installation, host, address, port, protocol, program, method, path, ref, reason, count, first_seen, last_seen, status, decided_in)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $13, 'pending', 0)
		ON CONFLICT (id) DO UPDATE SET
			count = denials.count + excluded.count, address = excluded.address,
			first_seen = CASE WHEN denials.count = 0 THEN excluded.first_seen ELSE denials.first_seen END,
			last_seen = CASE WHEN excluded.count = 0 THEN denials.last_seen ELSE excluded.last_seen END,
			status = CASE WHEN denials.status = 'approved' AND denials.decided_in <= $14 THEN 'pending' ELSE denials.status END`,
		d.ID, d.Installation, d.Host, d.Address, d.Port, d.Protocol, d.Binary, d.Method, d.Path, d.Ref, d.Reason, d.Count, at, version)
}

// denials returns those whose column has the value, oldest first.
func (t tx) denials(column, value string) ([]Denial, error) {
	all := []Denial{}
	var d Denial
	err := t.each(`SELECT id, installation, host, address, port, protocol, program, method, path, ref, reason,
		count, first_seen, last_seen, status FROM denials WHERE `+column+` = $1 AND count > 0 ORDER BY first_seen, host, port, id`,
		[]any{storable(value)},
		[]any{
			&d.ID, &d.Installation, &d.Host, &d.Address, &d.Port, &d.Protocol, &d.Binary, &d.Method, &d.Path, &d.Ref, &d.Reason,
			&d.Count, &d.FirstSeen, &d.LastSeen, &d.Status,
		},
		func() error {
			all = append(all, d)
			return nil
		})
	return all, err
}

// Denials lists an installation's, oldest first.
func (s *Store) Denials(installation string) (all []Denial, err error) {
	err = s.read(func(t tx) error {
		if all, err = t.denials("installation", installation); err == nil && len(all) == 0 {
			_, err = t.installation(installation)
		}
		return err
	})
	return all, err
}
