// Package web is the daemon's HTTP side: the status page, metrics and probes. All of it is read-only.
package web

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/outboxrelay/outbox-relay/internal/daemon"
)

//go:embed assets
var assets embed.FS

// Serve answers on listener until ctx ends.
func Serve(ctx context.Context, listener net.Listener, d *daemon.Daemon, version string) error {
	server := &http.Server{
		Handler:     handler(d, version),
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })() // Serve reports the outcome
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP: %w", err)
	}
	return nil
}

func handler(d *daemon.Daemon, version string) http.Handler {
	page, _ := fs.Sub(assets, "assets") // fails only for a name that is no path
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	// A compressor would keep over a megabyte, to save a few kilobytes.
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry(d, version), promhttp.HandlerOpts{DisableCompression: true}))
	mux.HandleFunc("GET /status.json", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(newStatus(d, version, r.URL.Query().Get("database"))) // fails if the reader has gone
	})
	// A restart cures no outage, so liveness depends on neither server.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	// One sick database of many must not block a rollout.
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		ready, all := d.Ready()
		if ready == 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		fmt.Fprintf(w, "%d of %d databases ready\n", ready, all)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func registry(d *daemon.Daemon, version string) *prometheus.Registry {
	build := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "outbox_relay_build_info", Help: "Always 1; the label holds the version.", ConstLabels: prometheus.Labels{"version": version}})
	build.Set(1)
	all := prometheus.NewRegistry()
	all.MustRegister(d, build, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return all
}
