//! Following a path through a document. `None` is a failure, as opposed to an empty selection.

use std::cmp::Ordering;

use fleetwatch::Json;

use super::{JsonPath, Step};
use crate::json::{Scalar, is_null};

/// A path comes from a member's CRD, and chained unions or descents multiply its work without end.
/// So it may read the document only so many times over.
const MAX_PASSES: usize = 32;
const MIN_BUDGET: usize = 256 * 1024;
/// Keeps steps over tiny nodes from being nearly free.
const COST_OF_A_VISIT: usize = 16;

pub(super) fn first<'a>(path: &'a JsonPath, root: Json<'a>) -> Option<Json<'a>> {
    let budget = root.as_bytes().len().saturating_mul(MAX_PASSES).max(MIN_BUDGET);
    let mut walk = Walk { budget: Some(budget) };
    let nodes = walk.follow(path, vec![root])?;
    walk.budget.and(nodes.first().copied())
}

struct Walk {
    /// The bytes that may still be read; `None` once they have run out.
    budget: Option<usize>,
}

impl Walk {
    fn follow<'a>(&mut self, path: &'a JsonPath, nodes: Vec<Json<'a>>) -> Option<Vec<Json<'a>>> {
        self.spend(path.steps.len())?;
        path.steps.iter().try_fold(nodes, |nodes, step| self.step(step, nodes))
    }

    fn step<'a>(&mut self, step: &'a Step, nodes: Vec<Json<'a>>) -> Option<Vec<Json<'a>>> {
        nodes.iter().try_for_each(|node| self.visit(*node))?;
        let mut next = Vec::new();
        match step {
            Step::Member(name) => next.extend(nodes.iter().filter_map(|node| node.get(name))),
            Step::Wildcard => next.extend(nodes.iter().flat_map(|node| children(*node))),
            Step::Descend => {
                let mut pending: Vec<_> = nodes.into_iter().rev().collect();
                while let Some(node) = pending.pop() {
                    self.visit(node)?;
                    let children = children(node);
                    // To the server, a string is a container too.
                    if !children.is_empty() || node.text().is_some_and(|text| !text.is_empty()) {
                        next.push(node);
                    }
                    pending.extend(children.into_iter().rev());
                }
            }
            Step::Index(index) => {
                for node in nodes.iter().filter(|node| !is_null(**node)) {
                    let elements = elements(*node)?;
                    next.push(*elements.get(position(*index, elements.len())?)?);
                }
            }
            Step::Slice { start, end, stride } => {
                for node in nodes.iter().filter(|node| !is_null(**node)) {
                    let elements = elements(*node)?;
                    let start = position(*start, elements.len())?;
                    let end =
                        end.map_or(Some(elements.len()), |end| position(end, elements.len()))?;
                    // The server also gives up on the arrays after an empty slice.
                    if start == end {
                        break;
                    }
                    let stride = usize::try_from(*stride).ok().filter(|stride| *stride > 0)?;
                    next.extend(elements.get(start..end)?.iter().step_by(stride));
                }
            }
            Step::Union(paths) => {
                for path in paths {
                    next.extend(self.follow(path, nodes.clone())?);
                }
            }
            Step::Exists(path) => {
                for element in all_elements(&nodes)? {
                    // To the server, a path that fails exists.
                    if self.follow(path, vec![element]).is_none_or(|found| !found.is_empty()) {
                        next.push(element);
                    }
                }
            }
            Step::Compare { left, operator, right } => {
                for element in all_elements(&nodes)? {
                    let Some(left) = self.operand(left, element)? else { continue };
                    let Some(right) = self.operand(right, element)? else { continue };
                    if compare(Scalar::of(left)?, operator, Scalar::of(right)?)? {
                        next.push(element);
                    }
                }
            }
            Step::Literal(value) => next.push(Json::new(value.get().as_bytes())),
            Step::Word => return None,
        }
        Some(next)
    }

    /// Fails if the path selects several nodes.
    fn operand<'a>(&mut self, path: &'a JsonPath, element: Json<'a>) -> Option<Option<Json<'a>>> {
        match *self.follow(path, vec![element])? {
            [] => Some(None),
            [node] => self.visit(node).map(|()| Some(node)),
            _ => None,
        }
    }

    fn visit(&mut self, node: Json<'_>) -> Option<()> {
        self.spend(node.as_bytes().len() + COST_OF_A_VISIT)
    }

    fn spend(&mut self, cost: usize) -> Option<()> {
        self.budget = self.budget?.checked_sub(cost);
        self.budget.map(drop)
    }
}

/// A negative index counts from the end.
fn position(index: i64, length: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 { length.checked_sub(distance) } else { Some(distance) }
}

/// `None` unless it is an array.
fn elements(node: Json<'_>) -> Option<Vec<Json<'_>>> {
    node.as_bytes().starts_with(b"[").then(|| node.elements().collect())
}

fn children(node: Json<'_>) -> Vec<Json<'_>> {
    node.elements().chain(node.entries().map(|(_, value)| value)).collect()
}

fn all_elements<'a>(arrays: &[Json<'a>]) -> Option<Vec<Json<'a>>> {
    Some(arrays.iter().map(|array| elements(*array)).collect::<Option<Vec<_>>>()?.concat())
}

fn compare(left: Scalar, operator: &str, right: Scalar) -> Option<bool> {
    let ordering = match (left, right) {
        (Scalar::Boolean(left), Scalar::Boolean(right)) if matches!(operator, "==" | "!=") => {
            left.cmp(&right)
        }
        (Scalar::Integer(left), Scalar::Integer(right)) => left.cmp(&right),
        (Scalar::Float(left), Scalar::Float(right)) => left.partial_cmp(&right)?,
        (Scalar::Text(left), Scalar::Text(right)) => left.cmp(&right),
        _ => return None,
    };
    let holds = match operator {
        "==" => Ordering::is_eq,
        "!=" => Ordering::is_ne,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => return None,
    };
    Some(holds(ordering))
}
