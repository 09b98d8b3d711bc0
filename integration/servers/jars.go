package servers

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"syscall"
)

//go:embed jars/*.lock
var locks embed.FS

// Jars returns the paths of the jars that lock pins, and has Maven fetch those
// that the user's cache directory lacks. A lock is the output of jars/pin.sh.
func Jars(ctx context.Context, lock string) ([]string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	return fetchJars(ctx, lock, filepath.Join(cache, "outbox-relay", "jars"))
}

func fetchJars(ctx context.Context, lock, cache string) ([]string, error) {
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return nil, err
	}
	// Test binaries ask for the same jars at once, and Maven's own repository takes one writer.
	turn, err := os.Open(cache)
	if err != nil {
		return nil, err
	}
	defer turn.Close()
	if err := syscall.Flock(int(turn.Fd()), syscall.LOCK_EX); err != nil {
		return nil, err
	}

	var jars []string
	missing := map[string]string{} // repository paths, by checksum
	for line := range strings.Lines(lock) {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(line, "#") {
			continue
		}
		if len(fields) != 2 || strings.Count(fields[1], "/") < 3 {
			return nil, fmt.Errorf("lock line %q: want a checksum and a path", line)
		}
		jar := filepath.Join(cache, fields[0], path.Base(fields[1]))
		jars = append(jars, jar)
		if _, err := os.Stat(jar); err != nil {
			missing[fields[0]] = fields[1]
		}
	}
	if len(missing) == 0 {
		return jars, nil
	}
	return jars, download(ctx, missing, cache)
}

// download moves each jar into the cache only once its checksum is right.
func download(ctx context.Context, jars map[string]string, cache string) error {
	work, err := os.MkdirTemp(cache, "partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	var items strings.Builder
	for sum, source := range jars {
		parts := strings.Split(source, "/")
		n := len(parts)
		fmt.Fprintf(&items, `<artifactItem><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version>
			<outputDirectory>%s</outputDirectory></artifactItem>`, strings.Join(parts[:n-3], "."), parts[n-3], parts[n-2], sum)
	}
	pom := `<project><modelVersion>4.0.0</modelVersion><groupId>fetch</groupId><artifactId>fetch</artifactId><version>0</version>
		<build><plugins><plugin><artifactId>maven-dependency-plugin</artifactId>
		<configuration><artifactItems>` + items.String() + `</artifactItems></configuration></plugin></plugins></build></project>`
	if err := os.WriteFile(filepath.Join(work, "pom.xml"), []byte(pom), 0o644); err != nil {
		return err
	}
	maven := exec.CommandContext(ctx, "mvn", "-q", "-B", "dependency:copy")
	maven.Dir = work
	if printed, err := maven.CombinedOutput(); err != nil {
		return fmt.Errorf("fetch jars with Maven: %w\n%s", err, printed)
	}
	for sum, source := range jars {
		content, err := os.ReadFile(filepath.Join(work, sum, path.Base(source)))
		if err != nil {
			return err
		}
		if got := fmt.Sprintf("%x", sha256.Sum256(content)); got != sum {
			return fmt.Errorf("%s: checksum is %s, pinned as %s", source, got, sum)
		}
		if err := os.Rename(filepath.Join(work, sum), filepath.Join(cache, sum)); err != nil {
			return err
		}
	}
	return nil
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
