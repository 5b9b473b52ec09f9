//! Graphs.
//!
//! - `task` checks what a node is to do, and `attribute` holds a kernel node's options;
//! - `node` and `edge` build graphs, and `executable` and `update` make and change snapshots;
//! - `replay` queues a snapshot's work, and `conditional` that of a body once it is chosen;
//! - `body` has the rules for what a conditional node's body may hold;
//! - `memory` is what nodes allocate, and `object` what graphs keep alive;
//! - `subject` is `Graphs` in terms of all that.
//!
//! It imports each subject that a node can stand for, and has no locks of its own.

mod attribute;
mod body;
mod conditional;
mod edge;
mod executable;
mod memory;
mod node;
mod object;
mod placement;
mod replay;
mod subject;
mod task;
mod update;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::Arc;

use cuda_driver::driver::{ExecutableHandle, GraphHandle, NodeHandle};
use cuda_driver::{Code, Result};

pub use attribute::AttributeValue;
pub use conditional::ConditionalTask;
pub(super) use conditional::{Decision, Declaration};
pub(super) use edge::PROGRAMMATIC;
pub use edge::{Edge, EdgeData};
pub use task::{CopyTask, HostTask, Task};
pub use update::Pairing;

use super::check::{ReleaseRule, ResourceKind};
use super::{Emulator, State, ensure, entry, valid};
use task::Action;

/// Everything about graphs. Of all this, only executables die with a context.
#[derive(Default)]
pub(super) struct Tables {
    graphs: BTreeMap<GraphHandle, Graph>,
    nodes: BTreeMap<NodeHandle, Node>,
    executables: BTreeMap<ExecutableHandle, executable::Executable>,
    objects: object::Objects,
    memory: memory::Blocks,
    conditions: conditional::Conditions,
    /// Counts changes, to order roots.
    clock: u64,
}

#[derive(Default)]
struct Graph {
    /// In the order in which they were added, since handles only grow.
    nodes: BTreeSet<NodeHandle>,
    ids_taken: usize,
    /// The graph that it is a child of.
    parent: Option<GraphHandle>,
    /// The node of this clone for each of the original's.
    counterparts: BTreeMap<NodeHandle, NodeHandle>,
    references: object::References,
    /// Whether it allocates or frees. Nothing can then be taken out of it.
    has_memory_nodes: bool,
    /// Whether it is a conditional node's.
    is_body: bool,
    /// The conditions that were made for it or for a graph within it, if it is within no other.
    conditions: Vec<Arc<Declaration>>,
    /// Its latest executable, if it had memory nodes or conditional ones then.
    executable: Option<ExecutableHandle>,
}

struct Node {
    graph: GraphHandle,
    /// Its number in its graph, which a clone keeps.
    id: usize,
    action: Action,
    incoming: Vec<Edge>,
    outgoing: Vec<Edge>,
    /// When it last had an incoming edge, or was made.
    root_since: u64,
}

impl State {
    pub(super) fn open_graph(&mut self, release_rule: ReleaseRule) -> GraphHandle {
        let graph = GraphHandle::from_bits(self.open(ResourceKind::Graph, release_rule, None));
        self.graphs.graphs.insert(graph, Graph::default());
        graph
    }

    fn graph(&mut self, graph: GraphHandle) -> Result<&mut Graph> {
        self.require(ResourceKind::Graph, graph.bits())?;
        Ok(entry(&mut self.graphs.graphs, graph))
    }

    fn node(&mut self, node: NodeHandle) -> Result<&mut Node> {
        self.require(ResourceKind::Node, node.bits())?;
        Ok(entry(&mut self.graphs.nodes, node))
    }

    /// Fails unless the graph is live, and these are different nodes of it.
    pub(super) fn require_nodes(&mut self, graph: GraphHandle, nodes: &[NodeHandle]) -> Result<()> {
        self.graph(graph)?;
        for &node in nodes {
            valid(self.node(node)?.graph == graph)?;
        }
        valid(BTreeSet::from_iter(nodes).len() == nodes.len())
    }

    pub(super) fn remove_graph(&mut self, handle: GraphHandle) {
        if let Some(graph) = self.graphs.graphs.remove(&handle) {
            graph
                .nodes
                .into_iter()
                .for_each(|node| self.remove_node(node));
        }
        self.close(ResourceKind::Graph, handle.bits());
    }

    /// A graph that can be copied.
    fn require_copyable(&mut self, graph: GraphHandle) -> Result<()> {
        ensure(!self.graph(graph)?.has_memory_nodes, Code::NOT_SUPPORTED)?;
        self.refuse_conditionals(graph)
    }

    fn copy_graph(&mut self, original: GraphHandle, release_rule: ReleaseRule) -> GraphHandle {
        let source = &self.graphs.graphs[&original];
        let (nodes, references) = (source.nodes.clone(), source.references.clone());
        let edges = nodes
            .iter()
            .flat_map(|node| &self.graphs.nodes[node].incoming);
        let edges = Vec::from_iter(edges.copied());
        let clone = self.open_graph(release_rule);
        let mut counterparts = BTreeMap::new();
        for node in nodes {
            let Node { action, id, .. } = &self.graphs.nodes[&node];
            let (action, id) = (action.clone(), *id);
            counterparts.insert(node, self.insert_node(clone, id, action));
        }
        for edge in edges {
            let (from, to) = (counterparts[&edge.from], counterparts[&edge.to]);
            self.graphs.link(Edge { from, to, ..edge });
        }
        let ids_taken = self.graphs.graphs[&original].ids_taken;
        let graph = entry(&mut self.graphs.graphs, clone);
        graph.ids_taken = ids_taken;
        (graph.counterparts, graph.references) = (counterparts, references);
        clone
    }

    fn destroy_graph(&mut self, graph: GraphHandle) -> Result<()> {
        self.require_to_release(ResourceKind::Graph, graph.bits())?;
        valid(self.graph(graph)?.parent.is_none())?;
        ensure(!self.captures.builds(graph), Code::ILLEGAL_STATE)?;
        self.remove_graph(graph);
        Ok(())
    }
}

impl Emulator {
    /// `cuGraphNodeFindInClone`.
    pub fn find_in_clone(&self, original: NodeHandle, clone: GraphHandle) -> Result<NodeHandle> {
        self.call(export!(cuGraphNodeFindInClone), |call| {
            call.node(original)?;
            let found = call.graph(clone)?.counterparts.get(&original).copied();
            let found = found.filter(|node| call.graphs.nodes.contains_key(node));
            found.ok_or_else(|| Code::INVALID_VALUE.into())
        })
    }

    /// The graph's nodes and edges in Graphviz's language.
    pub fn graph_as_dot(&self, graph: GraphHandle) -> Result<String> {
        self.call(export!(cuGraphDebugDotPrint), |call| {
            call.graph(graph)?;
            let (tables, mut text) = (&call.graphs, String::from("digraph dot {\n"));
            for node in &tables.graphs[&graph].nodes {
                let kind = tables.nodes[node].action.task.kind();
                let _ = writeln!(text, "\"{:#x}\" [label=\"{kind:?}\"];", node.bits());
            }
            for Edge { from, to, .. } in tables.edges_of(graph) {
                let _ = writeln!(text, "\"{:#x}\" -> \"{:#x}\";", from.bits(), to.bits());
            }
            Ok(text + "}\n")
        })
    }
}
