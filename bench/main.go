// Command bench measures the relay beside Debezium, Watermill and the limits of
// the machine, on a real Postgres and Kafka, and writes the tables and the chart
// of docs/performance.md, which describes the method. It needs Linux, and runs
// from the repository's root.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// section is a part of the benchmark that can run by itself.
type section struct {
	name, title string
	measure     func(*lab, context.Context) error
}

var sections = []section{
	{"drain", "Backlog drain", (*lab).measureDrains},
	{"latency", "Commit to consumer", (*lab).measureLatency},
	{"rate", "Highest live rate", (*lab).measureLiveRate},
	{"memory", "Debezium at its smallest heap", (*lab).measureLeanDebezium},
	{"quiet", "A quiet minute", (*lab).measureQuiet},
	{"writers", "The cost to writers", (*lab).measureWriters},
	{"start", "Start to first event", (*lab).measureStart},
	{"consume", "Consume", (*lab).measureConsume},
	{"transform", "Transform", (*lab).measureTransform},
	{"enqueue", "Enqueue from Go", (*lab).measureEnqueue},
	{"parking", "Parking and release", (*lab).measureParking},
	{"delay", "With 2 ms to each server", (*lab).measureDelayed},
	{"brokers", "On three brokers", (*lab).measureThreeBrokers},
	{"topics", "With 1,000 topics", (*lab).measureManyTopics},
}

type options struct {
	sections, sides, brokers, relayArgs []string
	cases, postgres, resultsFile        string
	runs                                int
	scale                               float64
	quick, sweep, render, serve, save   bool
}

const fullRuns = 3

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if task := os.Getenv(childVariable); task != "" {
		if err := runChild(ctx, task); err != nil {
			log.Fatal(err)
		}
		return
	}
	opts, err := parseOptions(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	if err := run(ctx, opts); err != nil {
		if !errors.Is(err, errReported) {
			fmt.Fprintln(os.Stderr, "bench:", err)
		}
		os.Exit(1)
	}
}

func parseOptions(args []string) (options, error) {
	var o options
	var names []string
	for _, s := range sections {
		names = append(names, s.name)
	}
	sides := slices.Sorted(maps.Keys(sideTitles))
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	only := flags.String("only", "", "`sections` to run, of "+strings.Join(names, ","))
	chosenSides := flags.String("sides", "", "`sides` to run, of "+strings.Join(sides, ","))
	brokers := flags.String("brokers", "", "`seeds` of a running Kafka, in place of a new one")
	relayArgs := flags.String("relay-args", "", "further `arguments` of relay run, for experiments")
	flags.StringVar(&o.cases, "case", "", "run only the drains and rates whose name holds this `text`, such as \"256 B, 1\" or 5,000")
	flags.StringVar(&o.postgres, "postgres", "", "superuser's `URL` of a running Postgres on this machine, in place of a new one")
	flags.StringVar(&o.resultsFile, "results", "bench/results.json", "`file` of results to merge with")
	flags.IntVar(&o.runs, "runs", fullRuns, "runs of each measurement")
	flags.Float64Var(&o.scale, "scale", 1, "multiplies every backlog and duration")
	flags.BoolVar(&o.quick, "quick", false, "only show that it works: one run, tiny sizes, no warming")
	flags.BoolVar(&o.sweep, "sweep", false, "search for the peers' best settings, and store them in "+settingsFile)
	flags.BoolVar(&o.render, "render", false, "measure nothing; write the docs from the results file")
	flags.BoolVar(&o.serve, "serve", false, "start and warm the servers, print the flags that use them, and wait")
	save := flags.Bool("save", false, "store results and docs even after a run that departs from the method")
	_ = flags.Parse(args) // exits on an error

	o.brokers, o.relayArgs = splitList(*brokers), strings.Fields(*relayArgs)
	var unknownSection, unknownSide error
	o.sections, unknownSection = choose("-only", *only, names)
	o.sides, unknownSide = choose("-sides", *chosenSides, sides)
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.runs < 1 || !(o.scale > 0):
		return o, errors.New("-runs and -scale must be positive")
	case o.quick && *save:
		return o, errors.New("-quick measures nothing worth a -save")
	case o.quick:
		o.runs, o.scale = 1, o.scale*0.02
	}
	o.save = *save || o.runs >= fullRuns && o.scale >= 1 && o.postgres == "" && o.brokers == nil && len(o.relayArgs) == 0
	return o, errors.Join(unknownSection, unknownSide)
}

func splitList(list string) []string {
	if items := strings.Fields(strings.ReplaceAll(list, ",", " ")); len(items) > 0 {
		return items
	}
	return nil
}

// choose returns the names in list, or all that are known if it is empty.
func choose(flagName, list string, known []string) ([]string, error) {
	chosen := splitList(strings.ToLower(list))
	for _, name := range chosen {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("%s: %q is not one of %s", flagName, name, strings.Join(known, ", "))
		}
	}
	if chosen == nil {
		return known, nil
	}
	return chosen, nil
}

var errReported = errors.New("a section failed")

func run(ctx context.Context, opts options) error {
	if _, err := os.Stat(settingsFile); err != nil {
		return fmt.Errorf("run from the repository's root: %w", err)
	}
	stored := &results{}
	if !opts.quick {
		if err := readJSON(opts.resultsFile, stored); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	if opts.render {
		printReport(os.Stdout, stored, opts.sections)
		return writeDocs(stored)
	}
	l, err := openLab(ctx, opts, stored)
	if err != nil {
		return err
	}
	defer l.close()
	switch {
	case opts.serve:
		fmt.Printf("-postgres %s -brokers %s\n", l.postgres, strings.Join(l.home.seeds, ","))
		<-ctx.Done()
		return nil
	case opts.sweep:
		return l.sweepAll(ctx)
	}
	return l.measureAll(ctx)
}

// measureAll runs the chosen sections. One that fails costs only its own figures.
func (l *lab) measureAll(ctx context.Context) error {
	var failed []string
	for _, s := range sections {
		if !slices.Contains(l.sections, s.name) || ctx.Err() != nil {
			continue
		}
		began := time.Now()
		l.section = s.name
		l.results.forget(func(f figure) bool {
			return f.Section == s.name && l.wants(f.Side) && l.wantsCase(f.Case)
		})
		limited, cancel := context.WithTimeout(ctx, time.Duration(max(1, l.scale)*float64(max(fullRuns, l.runs)))*4*time.Minute)
		err := s.measure(l, limited)
		cancel()
		if l.save && ctx.Err() == nil {
			err = errors.Join(err, writeJSON(l.resultsFile, l.results), writeDocs(l.results))
		}
		if err != nil {
			failed = append(failed, s.name)
			log.Printf("%s FAILED: %v", s.name, err)
		}
		log.Printf("%s took %s", s.name, time.Since(began).Round(time.Second))
	}
	if l.results.hasStored() {
		fmt.Printf("\nFigures that were not measured now come from %s.\n", l.resultsFile)
	}
	if !l.save {
		fmt.Println("\nThis run departs from the method, so it was not stored.")
	}
	if failed != nil {
		fmt.Println("\nFailed sections:", strings.Join(failed, ", "))
	}
	printReport(os.Stdout, l.results, l.sections)
	if failed != nil {
		return errReported
	}
	return nil
}
