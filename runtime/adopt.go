package runtime

import (
	"context"
)

// ListAndAdopt lists the units and takes charge of them. Recovery and the
// periodic listing are both this.
func ListAndAdopt(ctx context.Context, rt Runtime) ([]Unit, error) {
	units, err := rt.List(ctx)
	if err != nil {
		return nil, err
	}
	return rt.Adopt(ctx, units)
}

// InspectAndAdopt reads one unit and takes charge of it.
func InspectAndAdopt(ctx context.Context, rt Runtime, id ID) (Unit, error) {
	unit, err := rt.Inspect(ctx, id)
	if err != nil {
		return Unit{}, err
	}
	adopted, err := rt.Adopt(ctx, []Unit{unit})
	if err != nil {
		return Unit{}, err
	}
	if len(adopted) == 0 {
		return Unit{}, ErrNotFound
	}
	return adopted[0], nil
}
