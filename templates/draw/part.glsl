uniform int first, base;

// The k-th vertex of the chosen part of a mesh or of a set of lines.
int chosen(int k) { return vertex_at(first + k){{ " + base" if "indices" in inputs }}; }

