// Package matrix runs the whole product in each supported setting of Postgres:
// its versions, a pooler, limited roles, strict isolation and a publication.
package matrix
