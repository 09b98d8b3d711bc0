package daemon_test

import (
	"encoding/json"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
)

func TestMetricsAndProbesThroughAKafkaOutage(t *testing.T) {
	t.Parallel()
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	topic, link := k.Topic(1), k.Proxy()
	d := startDaemon(t, rig.Env(db.URL, []string{link.Addr()}, "RELAY_TRANSACTION_TIMEOUT=5s"))
	enqueue(db, topic, "before")
	d.waitMetric("events_total", db.Name, 1)
	d.waitMetric("last_relayed_id", db.Name, 1)
	d.waitReadiness(http.StatusOK)

	link.Refuse()
	link.Cut()
	enqueue(db, topic, "during")
	enqueue(db, topic, "during")
	d.waitReadiness(http.StatusServiceUnavailable)
	d.waitMetric("faulted", db.Name, 1)
	d.waitMetric("backlog_events", db.Name, 2)
	require.Positive(t, d.metric("oldest_pending_age_seconds")[db.Name])
	status, _ := d.get("/healthz")
	require.Equal(t, http.StatusOK, status)

	link.Heal()
	d.WaitLog("recovered")
	d.waitMetric("events_total", db.Name, 3) // counted on from the last Kafka client's
	d.waitMetric("backlog_events", db.Name, 0)
	d.waitMetric("faulted", db.Name, 0)
	d.waitReadiness(http.StatusOK)
	require.GreaterOrEqual(t, d.metric("commit_duration_seconds_count")[db.Name], 2.0)
	require.Greater(t, d.metric("lag_seconds_sum")[db.Name], d.metric("commit_duration_seconds_sum")[db.Name])
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	tool(t, root+"/deploy/prometheus", nil, "promtool", "test", "rules", "alerts_test.yaml")
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(readFile(t, root, "deploy/prometheus/alerts.yaml"), -1)
	require.NotEmpty(t, alerts)
	for _, alert := range alerts {
		require.Contains(t, readFile(t, root, "deploy/prometheus/alerts_test.yaml"), alert[1], "no test fires it")
		require.Contains(t, readFile(t, root, "docs/operations.md"), "# "+alert[1]+"\n", "the runbook lacks it")
	}
}

func TestRulesDashboardAndManualMatchTheMetrics(t *testing.T) {
	t.Parallel()
	db := rig.NewOutbox(t)
	d := startDaemon(t, rig.Env(db.URL, rig.SharedKafka(t).Seeds))
	d.waitMetric("backlog_events", db.Name, 0)
	_, exposed := d.get("/metrics")

	lint := exec.CommandContext(t.Context(), "promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(exposed)
	findings, err := lint.CombinedOutput()
	require.NoError(t, err, "%s", findings)

	dashboard := readFile(t, root, "deploy/grafana/dashboard.json")
	for _, name := range regexp.MustCompile(`outbox_relay_\w+`).FindAllString(dashboard+readFile(t, root, "deploy/prometheus/alerts.yaml"), -1) {
		require.Contains(t, exposed, "\n"+name+"{")
	}
	for _, family := range regexp.MustCompile(`# TYPE outbox_relay_(\w+)`).FindAllStringSubmatch(exposed, -1) {
		require.Contains(t, readFile(t, root, "docs/deploying.md"), "`"+family[1]+"`")
	}

	// As recording rules, the dashboard's queries get Prometheus's own parser.
	var parsed struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(strings.ReplaceAll(dashboard, "$__rate_interval", "1m")), &parsed))
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for _, panel := range parsed.Panels {
		for _, target := range panel.Targets {
			rules += "  - record: " + rig.Name("query") + "\n    expr: |\n      " + target.Expr + "\n"
		}
	}
	require.Regexp(t, `SUCCESS: \d\d+ rules`, tool(t, "", nil, "promtool", "check", "rules", writeFile(t, "rules.yaml", rules)))
}
