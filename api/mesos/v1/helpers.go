// Package mesosv1 has the messages of the Mesos v1 scheduler API, for tasklet-mesos and for
// schedulers. buf makes its other files from the proto files.
package mesosv1

// NewID returns nil for an empty value, which is no ID.
func NewID(value string) *ID {
	if value == "" {
		return nil
	}
	return &ID{Value: &value}
}

// NewScalar returns an amount of a resource such as cpus or mem.
func NewScalar(name string, amount float64) *Resource {
	return &Resource{Name: &name, Type: Value_SCALAR.Enum(), Scalar: &Value_Scalar{Value: &amount}}
}

// Scalar returns how much of a resource an offer has.
func (x *Offer) Scalar(name string) (sum float64) {
	for _, r := range x.GetResources() {
		if r.GetName() == name {
			sum += r.GetScalar().GetValue()
		}
	}
	return sum
}
