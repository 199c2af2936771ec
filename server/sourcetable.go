package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/store"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

const maxSourceTableBytes = 1024

// A tableNote is what the store remembers of the table whose changes a dimension was loaded with.
type tableNote struct {
	Table string `json:"table"`
	// Cursor is one that the dimension had reached. If it has not, the note is of a dimension that was dropped.
	Cursor string `json:"cursor"`
	// RequestID is that of the first batch from the table.
	RequestID string `json:"request_id"`
}

func tableNoteName(dimension string) string { return "table/" + dimension }

// sourceTable returns "" if no table is known.
func (s *dimensionService) sourceTable(ctx context.Context, dimension string) (string, error) {
	text, err := s.engine.Note(ctx, tableNoteName(dimension))
	if err != nil || text == "" {
		return "", err
	}
	var note tableNote
	if err := json.Unmarshal([]byte(text), &note); err != nil {
		return "", fmt.Errorf("read the store's note of the source table: %w", err)
	}
	if _, reached, err := s.engine.Follower().Reached(ctx, dimension, note.Cursor); err != nil || !reached {
		return "", err
	}
	filter := engine.BatchFilter{RequestID: note.RequestID, Reverted: true}
	reverted, _, err := s.engine.Batches(ctx, dimension, filter, engine.Current, engine.Paging{})
	if err != nil || len(reverted) > 0 {
		return "", err
	}
	return note.Table, nil
}

// noteSourceTable follows an upsert that has been committed.
func (s *dimensionService) noteSourceTable(ctx context.Context, r *scdv1.UpsertRequest) error {
	note := tableNote{Table: r.GetReplay().GetSourceTable(), RequestID: r.GetRequestId()}
	if note.Table == "" || note.RequestID == "" {
		return nil
	}
	known, err := s.sourceTable(ctx, r.GetDimension())
	if err != nil || known == note.Table {
		return err
	}
	note.Cursor, _, err = s.engine.Follower().Reached(ctx, r.GetDimension(), "")
	if err != nil {
		return err
	}
	text, err := json.Marshal(note)
	if err != nil {
		return err
	}
	err = s.engine.SetNote(ctx, tableNoteName(r.GetDimension()), string(text))
	if errors.Is(err, store.ErrConflict) {
		return nil // a concurrent load has written its own
	}
	return err
}
