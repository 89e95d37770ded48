//! Summarises a set of entities with one block of residual self-attention.

use lanista_graph::{Dim, Init, Linear, Scope, Shape, Value};

const HEADS: usize = 4;
const EPSILON: f32 = 1e-7;

#[derive(Clone, Debug)]
pub(crate) struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    out: Linear,
}

impl Attention {
    /// The initialisation of the block's layers, and of those that embed its entities.
    pub fn init(width: usize) -> Init {
        Init::Normal((0.125 / width as f32).sqrt())
    }

    pub fn new(scope: &mut Scope<'_>, width: usize, init: Init) -> Attention {
        let mut layer = |name| Linear::new(&mut scope.at("attention").at(name), width, width, init);
        Attention { query: layer("query"), key: layer("key"), value: layer("value"), out: layer("out") }
    }

    /// The mean over each row's entities, which are `[entities, width]` with the rows of `counts` as owners.
    pub fn pool_packed<'g>(&self, entities: Value<'g>, owners: Value<'g>, counts: Value<'g>) -> Value<'g> {
        let scale = (entities.width() as f32).sqrt().recip();
        let attended = self
            .block(entities, |queries, keys, values| queries.attention(keys, values, owners, HEADS, scale));
        attended.scatter_rows(owners, counts.rows()) / (counts + EPSILON)
    }

    /// The same for `[rows, capacity, width]`, where `padding` `[rows, capacity]` is one for absent entities.
    /// It has a second derivative, and is laid out as in the models that Unity ships.
    pub fn pool_padded<'g>(&self, entities: Value<'g>, padding: Value<'g>) -> Value<'g> {
        let rows = entities.rows();
        let capacity = padding.width();
        let width = entities.width();
        let attended = self.block(entities, |queries, keys, values| {
            let by_head = |x: Value<'g>| {
                x.reshape(Shape::rows(rows, &[capacity, HEADS, width / HEADS])).transpose(&[0, 2, 1, 3])
            };
            // Barracuda would merge two neighbouring transposes into one that it cannot run.
            let keys = (by_head(keys) - 1.0 + 1.0).transpose(&[0, 1, 3, 2]);
            let absent = padding.reshape(Shape::rows(rows, &[1, 1, capacity]));
            let scores =
                (1.0 - absent) * by_head(queries).matmul(keys) / (width as f32).sqrt() + absent * -1e6;
            scores.softmax().matmul(by_head(values)).transpose(&[0, 2, 1, 3]).reshape(entities.shape())
        });
        let present = 1.0 - padding;
        let total = (attended * present.reshape([rows, capacity.into(), Dim::ONE])).sum(1).flatten();
        total / (present.sum(1) + EPSILON)
    }

    fn block<'g>(
        &self,
        entities: Value<'g>,
        attend: impl FnOnce(Value<'g>, Value<'g>, Value<'g>) -> Value<'g>,
    ) -> Value<'g> {
        let x = entities.layer_norm();
        let attended = attend(self.query.forward(x), self.key.forward(x), self.value.forward(x));
        (self.out.forward(attended) + x).layer_norm()
    }
}
