// Package history proves what the relay does when the past changes under it:
// restores, upgrades, failovers and clones of the database, and a Kafka cluster
// that has lost the checkpoint or its latest commits.
package history
