package authority

// This file maps an Installation to its rows and back, and a Workspace to its rows.

func (t tx) installation(id string) (i Installation, err error) {
	i = Installation{Auth: map[string]string{}, Settings: map[string]string{}}
	err = t.row("SELECT id, workspace, agent, ref, network_access, version, disabled FROM installations WHERE id = $1", id).
		Scan(&i.ID, &i.Workspace, &i.Agent, &i.Ref, &i.NetworkAccess, &i.Version, &i.Disabled)
	if err != nil {
		return i, notFound(err, "installation", id)
	}
	if i.pkg, err = t.pkg(i.Ref); err != nil {
		return i, err
	}
	if i.workspace, err = t.workspace(i.Workspace); err != nil {
		return i, err
	}

	var name, kind, value string
	err = t.each("SELECT name, kind, value FROM bindings WHERE installation = $1", []any{id}, []any{&name, &kind, &value}, func() error {
		i.bindings()[kind][name] = value
		return nil
	})
	if err != nil {
		return i, err
	}

	i.Additions, err = t.additions(id)
	return i, err
}

func (i Installation) bindings() map[string]map[string]string {
	return map[string]map[string]string{"auth": i.Auth, "setting": i.Settings}
}

func (t tx) save(i Installation) (err error) {
	exec := func(query string, args ...any) {
		if err == nil {
			err = t.exec(query, args...)
		}
	}
	exec(`INSERT INTO installations (id, workspace, agent, ref, eligible, network_access, version, disabled)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (id) DO UPDATE SET ref = excluded.ref, eligible = excluded.eligible,
		network_access = excluded.network_access, version = excluded.version, disabled = excluded.disabled`,
		i.ID, i.Workspace, i.Agent, i.Ref, bit(i.pkg.mayBeUnrestricted()), i.NetworkAccess, i.Version, bit(i.Disabled))
	exec("DELETE FROM bindings WHERE installation = $1", i.ID)
	for kind, bound := range i.bindings() {
		for name, value := range bound {
			exec("INSERT INTO bindings (installation, name, kind, value) VALUES ($1, $2, $3, $4)", i.ID, name, kind, value)
		}
	}
	if err != nil {
		return err
	}
	return t.saveAdditions(i.ID, i.Additions)
}

func (t tx) saveWorkspace(w Workspace) (err error) {
	exec := func(query string, args ...any) {
		if err == nil {
			err = t.exec(query, args...)
		}
	}
	if w.ceiling != nil {
		exec("UPDATE workspaces SET ceiling = $1 WHERE name = $2", w.ceiling, w.Name)
	}
	if w.platformCeiling != nil {
		exec("UPDATE workspaces SET platform_ceiling = $1 WHERE name = $2", w.platformCeiling, w.Name)
	}
	exec("DELETE FROM admins WHERE workspace = $1", w.Name)
	for _, admin := range w.Admins {
		exec("INSERT INTO admins (workspace, name) VALUES ($1, $2)", w.Name, admin)
	}
	return err
}
