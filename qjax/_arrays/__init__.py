"""Operations on the arrays that hold states, which back ends and readouts share."""
