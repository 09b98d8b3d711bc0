package servers

import (
	"context"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

var mavenCentral = os.Getenv("MAVEN_REPOSITORY")

//go:embed jars/*.lock
var locks embed.FS

// Jars returns the paths of the jars that lock pins, and fetches those that the
// user's cache directory lacks. A lock is the output of jars/pin.sh.
func Jars(ctx context.Context, lock string) ([]string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	return fetchJars(ctx, lock, mavenCentral, filepath.Join(cache, "outbox-relay", "jars"))
}

func fetchJars(ctx context.Context, lock, repository, cache string) ([]string, error) {
	var jars []string
	downloads, ctx := errgroup.WithContext(ctx)
	downloads.SetLimit(8)
	for line := range strings.Lines(lock) {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(line, "#") {
			continue
		}
		if len(fields) != 2 {
			return nil, errors.Join(fmt.Errorf("lock line %q: want a checksum and a path", line), downloads.Wait())
		}
		sum, source := fields[0], repository+fields[1]
		jar := filepath.Join(cache, sum, path.Base(source))
		jars = append(jars, jar)
		if _, err := os.Stat(jar); err == nil {
			continue
		}
		downloads.Go(func() error {
			if err := download(ctx, source, sum, jar); err != nil {
				return fmt.Errorf("fetch %s: %w", source, err)
			}
			return nil
		})
	}
	return jars, downloads.Wait()
}

// download gives the file its name only once its checksum is right.
func download(ctx context.Context, source, sum, target string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, source, nil)
	if err != nil {
		return err
	}
	response, err := (&http.Client{Timeout: 10 * time.Minute}).Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	partial, err := os.CreateTemp(filepath.Dir(target), "partial-")
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(partial, hash), response.Body)
	if err = errors.Join(err, partial.Close()); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != sum {
		return fmt.Errorf("checksum is %s, pinned as %s", got, sum)
	}
	return os.Rename(partial.Name(), target)
}

// KafkaJars returns the jars of a Kafka version that has a lock in jars/. Those
// of DefaultKafka include the command-line tools.
func KafkaJars(ctx context.Context, version string) ([]string, error) {
	lock, err := locks.ReadFile("jars/kafka-" + version + ".lock")
	if err != nil {
		return nil, fmt.Errorf("no jars are pinned for Kafka %s: see jars/pin.sh", version)
	}
	return Jars(ctx, string(lock))
}

// quickJVM trades peak speed for a quick start and little memory.
var quickJVM = []string{"-Xms128m", "-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"}

// Java prepares a short-lived JVM. The args are flags, then a class or source
// file, then its arguments.
func Java(ctx context.Context, jars []string, args ...string) *exec.Cmd {
	return java(ctx, quickJVM, jars, append([]string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"}, args...)...)
}

func java(ctx context.Context, flags, jars []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "java", flags...)
	cmd.Args = append(cmd.Args, args...)
	cmd.Env = append(os.Environ(), "CLASSPATH="+strings.Join(jars, string(os.PathListSeparator)))
	return cmd
}

// KafkaTool runs a class of DefaultKafka, such as
// org.apache.kafka.tools.consumer.ConsoleConsumer, and returns its standard output.
func KafkaTool(ctx context.Context, class string, args ...string) (string, error) {
	jars, err := KafkaJars(ctx, DefaultKafka)
	if err != nil {
		return "", err
	}
	return output(Java(ctx, jars, append([]string{class}, args...)...))
}
