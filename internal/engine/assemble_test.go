package engine

import (
	"context"
	"errors"
	"testing"

	"github.com/outboxrelay/outbox-relay/internal/cursor"
)

// cannedStore answers only ReadAround.
type cannedStore struct {
	Store
	around Around
}

func (s cannedStore) ReadAround(context.Context, Selection, Selection) (Around, error) {
	return s.around, nil
}

func TestAssemblyEndsTheTermIfTheLaterSnapshotDisagrees(t *testing.T) {
	late := cursor.Span{Tx: cursor.Tx{Xid: 7}, LastID: 3, Events: 1, Bytes: 1}
	for name, around := range map[string]Around{
		"the rows are gone": {},
		"another server":    {Server: Server{StartedAt: 1}, Below: []cursor.Span{late}},
	} {
		term := newTerm(New(cannedStore{around: around}, nil, Config{}), State{})
		w := &window{Reading: Reading{Late: []cursor.Span{late}}, after: 5, next: cursor.Cursor{LastID: 5}}
		if err := term.assemble(t.Context(), w); !errors.Is(err, ErrHistoryChanged) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
