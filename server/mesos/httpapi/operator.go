package httpapi

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"

	masterv1 "tasklet/api/mesos/v1/master"
	"tasklet/api/mesos/wire"
	"tasklet/server/mesos/httpcall"
	"tasklet/server/mesos/master"
)

// serveOperator handles one call of the operator API.
func (c Config) serveOperator(w http.ResponseWriter, r request) error {
	encoding, err := httpcall.Negotiate(r.Request)
	if err != nil {
		return err
	}
	call := &masterv1.Call{}
	release, err := c.reader.Read(w, r.Request, r.principal, call)
	if err != nil {
		return err
	}
	release() // What is left of a decoded call is small.

	switch kind := call.GetType(); {
	case kind == masterv1.Call_SUBSCRIBE:
		return c.subscribeOperator(w, r, encoding)
	case kind == masterv1.Call_TEARDOWN && call.GetTeardown() != nil:
		return r.master.Teardown(r.Context(), r.principal, call.GetTeardown().GetFrameworkId().GetValue())
	case kind == masterv1.Call_DRAIN_AGENT && call.GetDrainAgent() != nil:
		return r.master.Drain(r.principal, call.GetDrainAgent())
	case kind == masterv1.Call_REACTIVATE_AGENT && call.GetReactivateAgent() != nil:
		return r.master.Reactivate(r.principal, call.GetReactivateAgent().GetAgentId().GetValue())
	}
	response, err := c.get(r, call.GetType())
	if err != nil {
		return err
	}
	body, err := encoding.Marshal(response)
	if err != nil {
		return httpcall.Error{Cause: err, Code: http.StatusInternalServerError}
	}
	w.Header().Set("Content-Type", string(encoding))
	_, _ = w.Write(body)
	return nil
}

// get answers a call that only reads. There are no weights, quotas or maintenance schedules, so those are empty.
func (c Config) get(r request, kind masterv1.Call_Type) (*masterv1.Response, error) {
	response := &masterv1.Response{Type: masterv1.Response_Type(masterv1.Response_Type_value[kind.String()]).Enum()}
	switch kind {
	case masterv1.Call_GET_HEALTH:
		response.GetHealth = &masterv1.Response_GetHealth{Healthy: new(true)}
	case masterv1.Call_GET_FLAGS:
		response.GetFlags = &masterv1.Response_GetFlags{}
		for _, name := range slices.Sorted(maps.Keys(c.Flags)) {
			response.GetFlags.Flags = append(response.GetFlags.Flags, &masterv1.Response_GetFlags_Flag{Name: &name, Value: new(c.Flags[name])})
		}
	case masterv1.Call_GET_VERSION:
		response.GetVersion = &masterv1.Response_GetVersion{VersionInfo: &masterv1.Response_GetVersion_VersionInfo{Version: new(master.MesosVersion)}}
	case masterv1.Call_GET_METRICS:
		response.GetMetrics = &masterv1.Response_GetMetrics{}
		metrics := r.master.Metrics(r.principal)
		for _, name := range slices.Sorted(maps.Keys(metrics)) {
			response.GetMetrics.Metrics = append(response.GetMetrics.Metrics, &masterv1.Response_GetMetrics_Metric{Name: &name, Value: new(metrics[name])})
		}
	case masterv1.Call_GET_LOGGING_LEVEL:
		response.GetLoggingLevel = &masterv1.Response_GetLoggingLevel{Level: new(uint32(0))}
		if slog.Default().Enabled(r.Context(), slog.LevelDebug) {
			response.GetLoggingLevel.Level = new(uint32(1))
		}
	case masterv1.Call_GET_STATE:
		response.GetState = r.master.OperatorState(r.principal)
	case masterv1.Call_GET_AGENTS:
		response.GetAgents = r.master.OperatorState(r.principal).GetGetAgents()
	case masterv1.Call_GET_FRAMEWORKS:
		response.GetFrameworks = r.master.OperatorState(r.principal).GetGetFrameworks()
	case masterv1.Call_GET_EXECUTORS:
		response.GetExecutors = r.master.OperatorState(r.principal).GetGetExecutors()
	case masterv1.Call_GET_TASKS:
		response.GetTasks = r.master.OperatorState(r.principal).GetGetTasks()
	case masterv1.Call_GET_ROLES:
		response.GetRoles = r.master.OperatorRoles(r.principal)
	case masterv1.Call_GET_OPERATIONS:
		response.GetOperations = r.master.OperatorOperations(r.principal)
	case masterv1.Call_GET_MASTER:
		response.GetMaster = &masterv1.Response_GetMaster{MasterInfo: r.master.Info()}
	case masterv1.Call_GET_WEIGHTS:
		response.GetWeights = &masterv1.Empty{}
	case masterv1.Call_GET_MAINTENANCE_STATUS:
		response.GetMaintenanceStatus = &masterv1.Response_GetStatus{Status: &masterv1.Empty{}}
	case masterv1.Call_GET_MAINTENANCE_SCHEDULE:
		response.GetMaintenanceSchedule = &masterv1.Response_GetMaintenanceSchedule{Schedule: &masterv1.Empty{}}
	case masterv1.Call_GET_QUOTA:
		response.GetQuota = &masterv1.Response_GetStatus{Status: &masterv1.Empty{}}
	case masterv1.Call_TEARDOWN, masterv1.Call_DRAIN_AGENT, masterv1.Call_REACTIVATE_AGENT:
		return nil, fmt.Errorf("a call of the type %v needs the field of that name", kind)
	default:
		return nil, httpcall.Error{
			Cause: errors.New("the call's type is missing, or not supported by tasklet; it has the GET_ calls, SUBSCRIBE, TEARDOWN, DRAIN_AGENT and REACTIVATE_AGENT"),
			Code:  http.StatusNotImplemented,
		}
	}
	return response, nil
}

func (c Config) subscribeOperator(w http.ResponseWriter, r request, encoding wire.Encoding) error {
	watch, err := r.master.Watch(r.principal)
	if err != nil {
		return httpcall.Error{Cause: err, Code: http.StatusServiceUnavailable}
	}
	defer watch.Close()
	httpcall.Stream(w, r.Request, encoding, c.Limits.Write, func() (*masterv1.Event, error) { return watch.Next(r.Context()) })
	return nil
}
