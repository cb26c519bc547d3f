(define (problem morning) (:domain pottery)
  (:objects bowl vase mug - pot brush - item)
  (:init (at sink) (lies bowl shelf) (lies vase shelf) (lies mug shelf) (lies brush wheel))
  (:goal (and)))
