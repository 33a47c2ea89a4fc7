package server

import (
	"errors"
	"iter"
	"net/http"
	"slices"

	"github.com/postern/postern/internal/code"
	"github.com/postern/postern/internal/service"
	"github.com/postern/postern/policy"
)

// storeRoutes has a route for each command of the store.
func (s *Server) storeRoutes() []route {
	return slices.Concat(s.workspaceRoutes(), s.packageRoutes(), s.installationRoutes(), s.agentRunRoutes(), s.historyRoutes(), s.operatorRoutes())
}

func (s *Server) workspaceRoutes() []route {
	return []route{
		storeRoute(s, "GET /v1/workspaces", "List the workspaces",
			func(c storeCall, _ asker) ([]service.Workspace, error) { return c.Workspaces() }),
		storeRoute(s, "POST /v1/workspaces", "Create a workspace",
			func(c storeCall, in newWorkspace) (service.ChangedWorkspace, error) {
				return c.AddWorkspace(string(in.Name), in.change())
			}),
		storeRoute(s, "PATCH /v1/workspaces/{id}", "Replace a workspace's admins or its ceilings",
			func(c storeCall, in workspaceChange) (service.ChangedWorkspace, error) {
				return c.SetWorkspace(c.id, in.change())
			}),
		storeRoute(s, "DELETE /v1/workspaces/{id}", "Remove a workspace that has no installations", byID(service.Store.RemoveWorkspace)),
	}
}

func (s *Server) packageRoutes() []route {
	return []route{
		storeRoute(s, "GET /v1/packages", "List the packages",
			func(c storeCall, _ asker) ([]service.Package, error) { return c.Packages() }),
		storeRoute(s, "POST /v1/packages", "Register a package, which grants it nothing",
			func(c storeCall, in newPackage) (service.Package, error) {
				added, err := c.AddPackage(in.source(), in.Reviewed)
				if problem, ok := errors.AsType[policy.Problem](err); ok && problem.Code == code.PathNotFound {
					err = badField("/file", problem.Code, problem.Message, "")
				}
				return added, err
			}),
		storeRoute(s, "GET /v1/packages/{id}", "Show a package", byID(service.Store.Package)),
		storeRoute(s, "DELETE /v1/packages/{id}", "Delete an unused package", byID(service.Store.RemovePackage)),
		storeRoute(s, "POST /v1/packages/{id}/revoke", "Withdraw a package's review, and restrict its installations",
			byID(service.Store.RevokePackage)),
	}
}

func (s *Server) installationRoutes() []route {
	type changed = service.ChangedInstallation
	return []route{
		storeRoute(s, "GET /v1/installations", "List the installations",
			func(c storeCall, in inWorkspace) ([]service.InstallationView, error) {
				return c.Installations(string(in.Workspace))
			}),
		storeRoute(s, "POST /v1/installations", "Install a package for a workspace, or for one agent in it",
			func(c storeCall, in newInstallation) (changed, error) {
				return c.Install(string(in.Ref), string(in.Workspace), string(in.Agent), in.change())
			}),
		storeRoute(s, "GET /v1/installations/{id}", "Show an installation, and the policy that a call would get", byID(service.Store.Installation)),
		storeRoute(s, "PATCH /v1/installations/{id}", "Change an installation; what is not named stays",
			func(c storeCall, in installationChange) (any, error) {
				return in.previewed(c.SetInstallation(c.id, in.change()))
			}).answering(changed{}, policy.Report{}),
		storeRoute(s, "DELETE /v1/installations/{id}", "Remove an installation and its state", byID(service.Store.RemoveInstallation)),
		storeRoute(s, "POST /v1/installations/{id}/upgrade", "Move to another version of the package",
			func(c storeCall, in installationUpgrade) (any, error) {
				return in.previewed(c.Upgrade(c.id, string(in.Ref), in.change()))
			}).answering(changed{}, policy.Report{}),
		storeRoute(s, "POST /v1/installations/{id}/disable", "End an installation's live runs and refuse its calls",
			func(c storeCall, _ asker) (changed, error) { return c.SetDisabled(c.id, true) }),
		storeRoute(s, "POST /v1/installations/{id}/enable", "Accept calls of a disabled installation again",
			func(c storeCall, _ asker) (changed, error) { return c.SetDisabled(c.id, false) }),
	}
}

// previewed answers a dry run with the report of a change that would be refused.
func (in installationChange) previewed(changed service.ChangedInstallation, err error) (any, error) {
	if refused, ok := errors.AsType[service.Refusal](err); ok && in.DryRun {
		if status, _ := statusOf(err); status == http.StatusConflict {
			return refused.Report, nil
		}
	}
	return changed, err
}

func (s *Server) agentRunRoutes() []route {
	return []route{
		storeRoute(s, "GET /v1/agent-runs", "List the open agent-runs",
			func(c storeCall, _ asker) ([]service.AgentRun, error) { return c.AgentRuns() }),
		storeRoute(s, "POST /v1/agent-runs", "Freeze installations until the agent-run ends",
			func(c storeCall, in newAgentRun) (service.AgentRun, error) {
				return c.StartAgentRun(string(in.Name), in.Installations, string(in.Expires))
			}),
		storeRoute(s, "DELETE /v1/agent-runs/{id}", "End an agent-run", byID(service.Store.EndAgentRun)),
	}
}

func (s *Server) historyRoutes() []route {
	return []route{
		storeRoute(s, "GET /v1/denials", "List what an installation's calls were denied",
			func(c storeCall, in ofInstallation) ([]service.Denial, error) {
				return c.Denials(string(in.Installation))
			}),
		storeRoute(s, "POST /v1/denials/{id}/approve", "Add the narrowest grant that allows a denial", byID(service.Store.Approve)),
		storeRoute(s, "POST /v1/denials/{id}/reject", "Take a denial out of review", byID(service.Store.Reject)),
		listRoute(s, "GET /v1/calls", "List the calls of installations that ran",
			func(c storeCall, in callsPage) iter.Seq2[service.CallRecord, error] {
				return c.Calls(string(in.Workspace), string(in.Installation), in.window())
			}),
		listRoute(s, "GET /v1/audit", "List every change to the store, and every refusal",
			func(c storeCall, in page) iter.Seq2[service.AuditEntry, error] {
				return c.Audit(string(in.Workspace), in.window())
			}),
	}
}

func (s *Server) operatorRoutes() []route {
	return []route{
		storeRoute(s, "POST /v1/store/backup", "Write the whole store to a new SQLite file",
			func(c storeCall, in backupRequest) (service.Copied, error) { return c.Backup(c.ctx, string(in.File)) }),
		storeRoute(s, "POST /v1/store/copy", "Copy the whole store into an empty one",
			func(c storeCall, in copyRequest) (service.Copied, error) { return c.CopyTo(c.ctx, string(in.To)) }),
		storeRoute(s, "POST /v1/store/prune", "Remove old calls and denials, and unused files",
			func(c storeCall, in pruneRequest) (service.Pruned, error) { return c.Prune(string(in.Before)) }),
	}
}
