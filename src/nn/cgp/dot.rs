use super::program::{Program, Term};

impl Program {
    /// The network as a Graphviz graph, without the inputs that it does not read.
    pub fn to_dot(&self, title: &str, input_names: &[String]) -> String {
        let edges = self.nodes.iter().zip(self.inputs..);
        let edges = edges.flat_map(|(terms, node)| terms.iter().map(move |&term| (term, node)));
        let edges: Vec<_> = edges.filter(|&(term, _)| term != Term::NONE).collect();

        let mut lines = vec![format!("label={title:?}"), "rankdir=LR".into()];
        for (input, name) in input_names.iter().enumerate() {
            if edges.iter().any(|(term, _)| usize::from(term.0) == input) {
                lines.push(format!("n{input} [shape=box, label={name:?}]"));
            }
        }
        for index in 0..self.nodes.len() {
            let look = match index.checked_sub(self.hidden_nodes()) {
                None => "shape=circle, label=\"σ\"".into(),
                Some(output) => format!("shape=doublecircle, label=\"out {}\"", output + 1),
            };
            lines.push(format!("n{} [{look}]", self.inputs + index));
        }
        let arrow = |&(Term(source, weight), node): &(Term, usize)| {
            format!("n{source} -> n{node} [label=\"{weight:.3}\"]")
        };
        lines.extend(edges.iter().map(arrow));
        format!("digraph {title:?} {{\n  {};\n}}\n", lines.join(";\n  "))
    }
}
