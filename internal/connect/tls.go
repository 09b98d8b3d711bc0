package connect

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strings"
)

// TLS is the settings for encrypting Kafka connections. Any of them turns it on.
type TLS struct {
	Enabled, SkipVerify bool
	ServerName          string
	CA, Cert, Key       Secret // PEM
}

func (t TLS) wanted() bool {
	return t.Enabled || t.SkipVerify || t.ServerName != "" || t.CA.given() || t.Cert.given() || t.Key.given()
}

func (t TLS) dial(ctx context.Context, network, address string) (net.Conn, error) {
	config, err := t.config()
	if err != nil {
		return nil, err
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: connectTimeout}, Config: config}
	return dialer.DialContext(ctx, network, address)
}

func (t TLS) config() (*tls.Config, error) {
	ca, caErr := t.CA.read()
	cert, certErr := t.Cert.read()
	key, keyErr := t.Key.read()
	if err := errors.Join(caErr, certErr, keyErr); err != nil {
		return nil, err
	}
	config := &tls.Config{ServerName: t.ServerName, InsecureSkipVerify: t.SkipVerify}
	if ca != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(ca)) {
			return nil, fmt.Errorf("%[1]s holds no PEM certificate; a path belongs in %[1]s-file", t.CA.Setting)
		}
	}
	switch {
	case cert == "" && key == "":
		return config, nil
	case cert == "" || key == "":
		return nil, fmt.Errorf("a client certificate needs both %s and %s", t.Cert.Setting, t.Key.Setting)
	case strings.Contains(key, "ENCRYPTED PRIVATE KEY") || strings.Contains(key, "4,ENCRYPTED"):
		return nil, fmt.Errorf("%s is encrypted; decrypt it with \"openssl pkey\"", t.Key.Setting)
	}
	pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
	if err != nil {
		return nil, fmt.Errorf("%s and %s: %w", t.Cert.Setting, t.Key.Setting, err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}
