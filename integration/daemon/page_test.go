package daemon_test

import (
	"html"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outboxrelay/outbox-relay/integration/rig"
)

// render returns a page's DOM after it has run for five seconds of the browser's virtual time.
func render(t *testing.T, address string) string {
	t.Helper()
	args := []string{"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir=" + t.TempDir(), "--virtual-time-budget=5000", "--dump-dom", address}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	for _, browser := range []string{os.Getenv("CHROMIUM"), "google-chrome", "chromium"} {
		if _, err := exec.LookPath(browser); err == nil {
			return tool(t, "", nil, browser, args...)
		}
	}
	t.Fatal("install Chromium, or name it in $CHROMIUM")
	return ""
}

func TestStatusPageInChromium(t *testing.T) {
	t.Parallel()
	const markup = `<img src=x onerror=alert(1)>`
	db, k := rig.NewOutbox(t), rig.SharedKafka(t)
	topic, missing := k.Topic(1), k.TopicName()
	absent := strings.Replace(db.URL, db.Name, url.PathEscape(markup), 1)
	d := startDaemon(t, rig.Env(db.URL+" "+absent, k.Seeds))
	enqueue(db, missing, "private-payload")
	enqueue(db, missing, "private-payload")
	enqueue(db, topic, "private-payload")
	d.waitMetric("parked_transactions", db.Name, 2)
	d.waitFault("does not exist")
	rig.Eventually(t, "a commit to be charted", func() bool {
		_, status := d.get("/status.json")
		return regexp.MustCompile(`"lag":\d`).MatchString(status)
	})

	// Behind a path prefix, as an ingress would serve it.
	target, err := url.Parse(d.url)
	require.NoError(t, err)
	var polls atomic.Int64
	ingress := httptest.NewServer(http.StripPrefix("/relay", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		if r.SetURL(target); r.In.URL.Path == "/status.json" {
			polls.Add(1)
		}
	}}))
	defer ingress.Close()

	dom := render(t, ingress.URL+"/relay/")
	text := html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(dom, " "))
	require.Greater(t, polls.Load(), int64(1), "the page refreshes itself")
	for _, want := range []string{
		"A fault in 1 database", "This daemon leads 1 of 2 databases", db.Name, "publishing", markup,
		rig.Value[string](db, "SELECT leader FROM outbox.status"),
		missing, rig.Value[string](db, "SELECT reason FROM outbox.parked WHERE id = 1"), "waits behind 1",
	} {
		require.Contains(t, text, want)
	}
	require.Equal(t, 1, strings.Count(dom, "<img"), "only the logo is an image")
	require.Len(t, regexp.MustCompile(`<path class="curve" d="M[\d. Lh]+"`).FindAllString(dom, -1), 3, "each chart has a curve")
	require.NotRegexp(t, `(src|href)="(https?:)?//`, dom)

	_, status := d.get("/status.json")
	_, metrics := d.get("/metrics")
	require.NotContains(t, dom+status+metrics+d.Log(), "private-")

	reply, err := http.Post(d.url+"/status.json", "", nil)
	require.NoError(t, err)
	defer reply.Body.Close()
	require.Equal(t, http.StatusMethodNotAllowed, reply.StatusCode)
	require.Contains(t, reply.Header.Get("Content-Security-Policy"), "default-src 'self'")
}
