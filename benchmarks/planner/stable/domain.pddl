;; Daily work at a small livery yard. Model-written.
(define (domain livery-yard)
  (:requirements :strips :typing :negative-preconditions)
  (:types animal location saddle fodder - object
          horse pony - animal
          area stall - location)
  (:constants yard arena - area)
  (:predicates
    (at ?a - animal ?l - location)
    (path ?from ?to - area)
    (empty ?s - stall)
    (dirty ?s - stall)
    (groomed ?a - animal)
    (rugged ?a - animal)                ; has its rug on
    (saddled ?a - animal)
    (wearing ?a - animal ?s - saddle)
    (on-rack ?s - saddle)
    (fits ?s - saddle ?a - animal)
    (lame ?a - animal)
    (exercised ?a - animal)
    (may-eat ?a - animal ?f - fodder)
    (has-eaten ?a - animal ?f - fodder))

  (:action lead
    :parameters (?a - animal ?from ?to - area)
    :precondition (and (at ?a ?from) (path ?from ?to))
    :effect (and (at ?a ?to) (not (at ?a ?from))))

  ;; all the stalls open on to the yard
  (:action bring-out
    :parameters (?a - animal ?s - stall)
    :precondition (at ?a ?s)
    :effect (and (at ?a yard) (empty ?s) (not (at ?a ?s))))

  (:action stable
    :parameters (?a - animal ?s - stall)
    :precondition (and (at ?a yard) (empty ?s) (not (dirty ?s)) (not (saddled ?a)))
    :effect (and (at ?a ?s) (not (empty ?s)) (not (at ?a yard))))

  (:action muck-out
    :parameters (?s - stall)
    :precondition (and (empty ?s) (dirty ?s))
    :effect (not (dirty ?s)))

  (:action groom
    :parameters (?a - animal)
    :precondition (and (at ?a yard) (not (rugged ?a)) (not (saddled ?a)))
    :effect (groomed ?a))

  (:action put-rug
    :parameters (?a - animal)
    :precondition (and (not (rugged ?a)) (not (saddled ?a)))
    :effect (rugged ?a))

  (:action remove-rug
    :parameters (?a - animal)
    :precondition (rugged ?a)
    :effect (not (rugged ?a)))

  (:action tack-up
    :parameters (?a - animal ?s - saddle)
    :precondition (and (at ?a yard) (groomed ?a) (on-rack ?s) (fits ?s ?a)
                       (not (saddled ?a)) (not (rugged ?a)))
    :effect (and (saddled ?a) (wearing ?a ?s) (not (on-rack ?s))))

  (:action untack
    :parameters (?a - animal ?s - saddle)
    :precondition (and (at ?a yard) (wearing ?a ?s))
    :effect (and (on-rack ?s) (not (saddled ?a)) (not (wearing ?a ?s))))

  (:action exercise
    :parameters (?a - animal)
    :precondition (and (at ?a arena) (saddled ?a) (not (lame ?a)))
    :effect (exercised ?a))

  (:action feed
    :parameters (?a - animal ?f - fodder)
    :precondition (and (may-eat ?a ?f) (not (saddled ?a)))
    :effect (has-eaten ?a ?f)))
